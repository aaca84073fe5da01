"""Keeps an image and its copies on one side, and follows a file's own column `split`."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.spatial import KDTree

from centralized.defacto.photos import THUMBNAIL, Photo
from centralized.defacto.variants import Example
from fedlab.support.errors import InputError

_TEST = ("test", "testing", "testdev", "test-dev", "holdout", "held out", "held-out")
_VALIDATION = ("val", "valid", "validation", "dev", "eval", "evaluation")
_MOST_LEVELS, _MOST_SHARE = 12, 0.1  # by which a copy differs: of 255, and of the contrast
_TEMPLATE_IMAGES, _TEMPLATE_SHARE = 10, 0.1


def originals(photos: Iterable[Photo]) -> dict[Photo, str]:
    """Return for each photo the checksum of the first one that it copies, or its own.

    A copy may be resized or compressed anew, so thumbnails are compared. A look that many of the
    images share is a template, such as a form's, and makes no copies.
    """
    distinct = list(dict.fromkeys(photos))
    pixels = np.array([np.frombuffer(each.thumbnail, np.uint8) for each in distinct], np.float32)
    pixels = pixels.reshape(len(distinct), THUMBNAIL**2, 3)
    coarse = pixels.reshape(len(distinct), 4, 4, 4, 4, 3).mean((2, 4)).reshape(len(distinct), -1)
    tree, firsts = KDTree(coarse), np.arange(len(distinct))
    is_open = np.ones(len(distinct), bool)
    for index, own in enumerate(pixels):
        if not is_open[index]:
            continue
        near = np.array(tree.query_ball_point(coarse[index], _MOST_LEVELS, p=np.inf))
        near = near[is_open[near]]
        gaps, contrast = np.abs(pixels[near] - own), np.sqrt(own.var(0).mean())
        is_close = np.sqrt(np.square(gaps).mean((1, 2))) <= _MOST_SHARE * contrast
        copies = near[is_close & (gaps.max((1, 2)) <= _MOST_LEVELS)]
        is_open[copies] = False
        if len(copies) <= max(_TEMPLATE_IMAGES, _TEMPLATE_SHARE * len(distinct)):
            firsts[copies] = index
    return {photo: distinct[first].checksum for photo, first in zip(distinct, firsts)}


def marked_sides(examples: Sequence[Example]) -> tuple[list[Example], list[Example]] | None:
    """Return the training and the test examples by their `split`, or None unless it has both.

    Without rows marked as the test, those marked for validation take their place. No image that is
    held out is trained on, whatever its other rows say.
    """
    marks = {each.split for each in examples}
    tested = marks & {*_TEST} or marks & {*_VALIDATION}
    if not tested or marks <= tested:
        return None
    held_marks = tested if marks <= {*_TEST, *_VALIDATION} else {*_TEST, *_VALIDATION}
    image_of = originals(each.photo for each in examples)
    held = {image_of[each.photo] for each in examples if each.split in held_marks}
    train = [each for each in examples if image_of[each.photo] not in held]
    test = [each for each in examples if each.split in tested]
    if not train:
        raise InputError("By the column split, every image is held out. Mend it, or remove it.")
    if unused := len(examples) - len(train) - len(test):
        warnings.warn(
            f"{unused:,} rows are not trained on, since the column split holds their image out.",
            stacklevel=2,
        )
    return train, test
