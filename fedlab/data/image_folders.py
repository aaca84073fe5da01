"""Images in a folder for each class, perhaps inside folders for clients and for train and test."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fedlab.data.dataset import Dataset, Samples
from fedlab.data.files import in_order
from fedlab.data.image_files import reading, upright
from fedlab.errors import InputError, listing

MOST_VALUES = 2_000_000_000  # pixels times channels, of all images
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_GREY = ("1", "L", "LA", "I;16", "I;16B", "I;16L", "I", "F")


def load_image_folder(
    root: Path, files: list[Path], side: int | None, channels: int | None
) -> tuple[Dataset, list[str]]:
    places = [_place(root, file) for file in files]
    for file, place in zip(files, places):
        if [bool(part) for part in place] != [bool(part) for part in places[0]]:
            raise InputError(f"{files[0]} and {file} lie at different depths. Arrange them alike.")
    split, client, label = (np.array(column) for column in zip(*places))
    notes = []
    if "val" in split:
        notes.append("The validation folder is unused: data.validation holds out training images.")
    if split[0] and "train" not in split:
        raise InputError(f"{root} has a folder for {split[0]}, and none named train.")
    used = split != "val"
    x = read_images(
        [f for f, use in zip(files, used) if use], (side, side) if side else None, channels
    )
    split, client, label = split[used], client[used], label[used]
    classes, clients = in_order(set(label.tolist())), in_order(set(client.tolist()))
    y, owners = (
        np.array([names.index(name) for name in column])
        for names, column in ((classes, label), (clients, client))
    )
    train, test = (
        Samples(x[rows], y[rows], owners[rows] if clients[0] else None) if rows.any() else None
        for rows in (split != "test", split == "test")
    )
    assert train is not None
    return Dataset(train, test, classes, clients if clients[0] else None, 255.0), notes


def _place(root: Path, file: Path) -> tuple[str, str, str]:
    """Its split, client and class. The first two may be empty."""
    folders = [unicodedata.normalize("NFC", part) for part in file.relative_to(root).parts[:-1]]
    splits = [_SPLITS[name.lower()] for name in folders[:-1] if name.lower() in _SPLITS]
    clients = [name for name in folders[:-1] if name.lower() not in _SPLITS]
    if not folders or len(splits) > 1 or len(clients) > 1:
        raise InputError(
            f"{file} should lie in CLASS/ or CLIENT/CLASS/, with or without train/ and test/ above "
            "the classes."
        )
    return "".join(splits), "".join(clients), folders[-1]


def read_images(
    sources: Sequence[Any], size: tuple[int, int] | None, channels: int | None
) -> NDArray[Any]:
    """[images, channels, height, width] from 0 to 255. Sources are paths or open files."""
    modes, sizes = set[str](), dict[tuple[int, int], Any]()
    for source in sources:  # only the headers, so that too much is refused at once
        with reading(source) as image:
            is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            modes.add(image.mode)
            sizes.setdefault(image.size if is_turned else image.size[::-1], source)
    if not size and len(sizes) > 1:
        shown = listing((f"{name} is {w}x{h}" for (h, w), name in sizes.items()), 2)
        raise InputError(f"The images differ in size: {shown}. Set data.image_size, such as 64.")
    if modes & {"I", "F"}:
        raise InputError("Images of 32 bits have no fixed range. Scale them, into an .npz.")
    height, width = size or next(iter(sizes))
    channels = channels or (1 if modes <= set(_GREY) else 3)
    if len(sources) * channels * height * width > MOST_VALUES:
        raise InputError(
            f"{len(sources):,} images of {channels}x{height}x{width} are more than "
            f"{MOST_VALUES:,} values. Set a smaller data.image_size."
        )
    is_deep = any(mode.startswith("I;16") for mode in modes)
    x = np.empty((len(sources), channels, height, width), np.float32 if is_deep else np.uint8)
    for index, source in enumerate(sources):
        with reading(source) as image:
            shown_as = upright(image)
        if shown_as.mode != "F":
            shown_as = shown_as.convert("L" if channels == 1 else "RGB")
        pixels = np.asarray(shown_as.resize((width, height), Image.Resampling.BILINEAR))
        x[index] = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    return x
