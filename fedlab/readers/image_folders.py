"""Images in a folder for each class, perhaps inside folders for clients and for train and test."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fedlab.core.memory import require_memory
from fedlab.readers import evidence, hashing
from fedlab.readers.dataset import Dataset, Hashes, Indices, Reader, Samples
from fedlab.readers.files import in_order, numbered
from fedlab.readers.image_files import reading, upright
from fedlab.readers.scanning import scanned
from fedlab.support.errors import InputError, listing

MOST_VALUES = 2_000_000_000  # pixels times channels, of the images that are read at once
MOST_IN_MEMORY = 100_000_000  # values of a folder; a larger one is read on demand
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_PERSON = r"(?i)(?<![a-z])(?:patient|person|subject|participant|sub|pat)[-_ ]?(?:id[-_ ]?)?0*(\d+)"
_BATCH = 16  # images that must fit in memory together
_GREY = ("1", "L", "LA", "I;16", "I;16B", "I;16L", "I", "F")


def load_image_folder(
    root: Path,
    files: list[Path],
    reader_for: Callable[[list[Path]], Reader],
    group: str | None,
    on_demand: bool | None,
) -> tuple[Dataset, list[str]]:
    """Load a file for each sample. Unless `on_demand` decides, a small set is held in memory.

    `group` is a pattern whose match in a file's name is its group, such as its patient.
    """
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
    if client[0] and group != "none" and all(re.search(_PERSON, name) for name in label):
        raise InputError(
            f"The classes would be {listing(sorted(set(label)), 3)}, since the last folder is the "
            "class. Put the images in CLASS/, and begin each file's name with its patient."
        )
    used = split != "val"
    files = [file for file, use in zip(files, used) if use]
    groups = None if group == "none" else _groups(files, numbered(label[used])[1], group)
    reader, items = reader_for(files), np.arange(len(files))
    if on_demand is None:
        on_demand = len(files) * math.prod(reader.shape) > MOST_IN_MEMORY
    split, client, label = split[used], client[used], label[used]
    classes, clients = in_order(set(label.tolist())), in_order(set(client.tolist()))
    y, owners = (
        np.array([names.index(name) for name in column])
        for names, column in ((classes, label), (clients, client))
    )
    samples = Samples(items, y, owners if clients[0] else None, group=groups)
    if on_demand:
        samples = scanned(replace(samples, reader=reader, item=items), 0)
    else:
        samples = replace(samples, x=reader.read(items, 0)[0])
    train, test = (
        samples[rows] if rows.any() else None for rows in (split != "test", split == "test")
    )
    assert train is not None
    return Dataset(
        train,
        test,
        classes,
        clients if clients[0] else None,
        255.0 if isinstance(reader, Images) else 1.0,
        grouped_by="beginning of a file's name",
    ), notes


def _groups(files: list[Path], labels: Indices, pattern: str | None) -> Hashes | None:
    """Without a pattern, names such as patient12_left.png and P012_3.png are recognised."""
    try:
        found = [re.search(pattern or _PERSON, file.name) for file in files]
    except re.error as error:
        raise InputError(f"data.group={pattern} is no regular expression: {error}.") from None
    if pattern and not all(found):
        raise InputError(
            f"data.group={pattern} does not match {files[found.index(None)].name}. For images it "
            "is a regular expression that finds the group in a file's name, such as '^[^_]+'."
        )
    names = [(each[min(1, each.re.groups)] or "") if each else "" for each in found]
    if not any(names):
        names = evidence.shared_beginnings([file.stem for file in files], labels) or []
    return hashing.of_texts(names) if names else None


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


class Images(Reader):
    """[images, channels, height, width] from 0 to 255. Sources are paths or open files.

    Without a `size`, `usual_side` is asked for one if the images differ.
    """

    def __init__(
        self,
        sources: Sequence[Any],
        size: tuple[int, int] | None,
        channels: int | None,
        usual_side: Callable[[], int | None] = lambda: None,
    ) -> None:
        modes, sizes = set[str](), dict[tuple[int, int], Any]()
        for source in sources:  # only the headers, so that too much is refused at once
            with reading(source) as image:
                is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
                modes.add(image.mode)
                sizes.setdefault(image.size if is_turned else image.size[::-1], source)
        if not size and len(sizes) > 1 and (side := usual_side()):
            size = side, side
        if not size and len(sizes) > 1:
            shown = listing((f"{name} is {w}x{h}" for (h, w), name in sizes.items()), 2)
            raise InputError(
                f"The images differ in size: {shown}. Set data.image_size, such as 64."
            )
        if modes & {"I", "F"}:
            raise InputError("Images of 32 bits have no fixed range. Scale them, into an .npz.")
        self.shape = (channels or (1 if modes <= set(_GREY) else 3), *(size or next(iter(sizes))))
        self._sources, self._is_deep = sources, any(mode.startswith("I;16") for mode in modes)
        self._require_room(min(len(sources), _BATCH))

    def read(self, items: Indices, seed: int) -> tuple[NDArray[Any], None]:
        self._require_room(len(items))
        channels, height, width = self.shape
        x = np.empty((len(items), *self.shape), np.float32 if self._is_deep else np.uint8)
        for index, item in enumerate(items):
            with reading(self._sources[item]) as image:
                shown_as = upright(image)
            if shown_as.mode != "F":
                shown_as = shown_as.convert("L" if channels == 1 else "RGB")
            pixels = np.asarray(shown_as.resize((width, height), Image.Resampling.BILINEAR))
            x[index] = np.moveaxis(np.atleast_3d(pixels), 2, 0)
        return x, None

    def place(self, item: int) -> str:
        return str(self._sources[item])

    def _require_room(self, count: int) -> None:
        images = f"{count:,} images of {'x'.join(map(str, self.shape))}"
        if (values := count * math.prod(self.shape)) > MOST_VALUES:
            raise InputError(
                f"{images} are more than {MOST_VALUES:,} values. Set a smaller data.image_size."
            )
        if values > MOST_IN_MEMORY:
            require_memory(5 * values, images)  # as bytes, and as floats


def read_images(
    sources: Sequence[Any], size: tuple[int, int] | None, channels: int | None
) -> NDArray[Any]:
    return Images(sources, size, channels).read(np.arange(len(sources)), 0)[0]
