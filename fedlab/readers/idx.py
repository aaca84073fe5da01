"""The IDX files in which MNIST and Fashion-MNIST are published."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.dataset import Samples
from fedlab.support.errors import InputError

_UNSIGNED_BYTES = b"\x00\x00\x08"
_GZIP = b"\x1f\x8b"


def read_idx_folder(folder: Path) -> tuple[Samples, Samples]:
    """The training and test sets, from four files that may be compressed or in a subfolder."""
    first = _find(folder, "train-images", 3, patterns=("", "*/", "*/*/"))
    home = first.parent.parent if first.parent.name == first.name else first.parent
    return _read_pair(home, "train"), _read_pair(home, "t10k")


def _read_pair(folder: Path, split: str) -> Samples:
    images = _read(_find(folder, f"{split}-images", 3), axes=3)
    labels = _read(_find(folder, f"{split}-labels", 1), axes=1)
    if len(images) != len(labels):
        raise InputError(f"{folder} has {len(images)} {split} images but {len(labels)} labels.")
    return Samples(images[:, None], labels.astype(np.int64))


def _find(folder: Path, stem: str, axes: int, patterns: tuple[str, ...] = ("",)) -> Path:
    # Some unpackers write a dot for the second hyphen, or wrap each file in a folder of its name.
    name = f"{stem}[-.]idx{axes}-ubyte"
    for pattern in patterns:
        for ending in (name, f"{name}.gz", f"{name}/{name}"):
            found = sorted(path for path in folder.glob(pattern + ending) if path.is_file())
            if len({path.parent for path in found}) > 1:
                raise InputError(
                    f"{folder} holds several data sets ({found[0].parent}, {found[-1].parent}). "
                    "Name one of them with data.path."
                )
            if found:
                return found[0]
    raise InputError(f"{folder} has no file {stem}-idx{axes}-ubyte or {stem}-idx{axes}-ubyte.gz.")


def _read(path: Path, axes: int) -> NDArray[np.uint8]:
    try:
        content = path.read_bytes()
        if content.startswith(_GZIP):  # by content: browsers unpack a download and keep its name
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path} ({error}). Fetch it again.") from None
    header = 4 + 4 * axes
    if len(content) < header or content[:4] != _UNSIGNED_BYTES + bytes([axes]):
        raise InputError(f"{path} is not an IDX file of bytes with {axes} axes.")
    shape = struct.unpack(f">{axes}I", content[4:header])
    if len(content) - header != math.prod(shape):
        raise InputError(
            f"{path} is damaged: it should hold {math.prod(shape)} values and holds "
            f"{len(content) - header}. Fetch it again."
        )
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)
