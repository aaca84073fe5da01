"""The masks of a run under protocol 1, whose checkpoints resume on no others."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from centralized.defacto.boxes import area, in_pixels, touches
from centralized.defacto.examples import boxes_in, images_by_name
from centralized.defacto.masks import Pixels, Size, aim_at, place
from centralized.defacto.photos import Photo
from centralized.defacto.variants import COUNTERFACTUAL, RANDOM, Example, checked
from fedlab.readers.files import read_text

_MASKED = {COUNTERFACTUAL: "original_smask", RANDOM: "original_rmask"}
_SHRINK, _STRETCHES = 0.8, (1, 1.5, 1 / 1.5, 2.5, 1 / 2.5, 5, 1 / 5)


@dataclass(frozen=True)
class Protocol1Example(Example):
    """Its random mask stretches and shrinks until it fits, or comes ready-made from its folder."""

    masked: dict[str, Photo] = field(default_factory=dict)

    @classmethod
    def like(cls, example: Example, has_a_folder: bool) -> "Protocol1Example":
        masked = _ready_made(example) if has_a_folder else {}
        boxes = example.evidence, example.others
        return cls(example.photo, example.question, example.answers, *boxes, masked=masked)

    @property
    def can_be_masked(self) -> bool:
        return True

    def view(self, kind: str, rng: np.random.Generator) -> tuple[Photo, Iterable[Pixels]]:
        if kind in self.masked:
            return self.masked[kind], ()
        if kind != RANDOM:
            return super().view(kind, rng)
        size, taken = self.photo.size, sorted(map(in_pixels, self.evidence), key=area, reverse=True)
        targets = [in_pixels(self.others[n]) for n in rng.permutation(len(self.others))]
        for box in taken[:]:
            target = next((each for each in targets if not touches(each, taken)), None)
            aim = aim_at(target, size, rng)
            places = (place([shape], aim, target, taken, size) for shape in _shapes(box, size))
            taken += next(filter(None, places), [])
        return self.photo, taken[len(self.evidence) :]


def _shapes(box: Pixels, size: Size) -> Iterator[Pixels]:
    width, height = float(box[2] - box[0]), float(box[3] - box[1])
    while max(width, height) > 0.5:
        for stretch in _STRETCHES:
            shape = max(1, round(width * stretch)), max(1, round(height / stretch))
            if shape[0] <= size[0] and shape[1] <= size[1]:
                yield 0, 0, *shape
        width, height = width * math.sqrt(_SHRINK), height * math.sqrt(_SHRINK)


def _ready_made(example: Example) -> dict[str, Photo]:
    folder = example.photo.source.parent
    images, listed = images_by_name(folder), folder / "random_boxes.txt"
    drawn = checked(boxes_in(read_text(listed) if listed.exists() else ""), example.photo.size)
    if any(touches(box, example.evidence) for box in drawn) or not {*_MASKED.values()} <= {*images}:
        return {}
    return {kind: Photo.of(images[name]) for kind, name in _MASKED.items()}
