"""Large arrays as files on the server, which nodes fetch and upload in chunks through the gate.

Flower would hold each message in memory, in several copies. A file is its arrays in NumPy's format,
one after another, and a message carries its `Manifest` in their place.
"""

import hashlib
import math
import os
import secrets
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from fedlab.core.mapped import map_file
from fedlab.wire import private

LARGE = 4 << 20  # bytes, from which arrays travel as a file
FILE = "file"  # the record of a message that holds a manifest
LIMIT = "limit"  # in a folder that takes uploads: the most bytes of one
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Manifest(BaseModel):
    box: Digest  # the folder's name, which only its messages tell
    digest: Digest  # the file's name, and its SHA-256
    size: int
    names: list[str] = []

    @property
    def counted_bytes(self) -> int:
        """What the same arrays would count in a message."""
        return self.size + sum(map(len, self.names))


def spool_folder() -> Path:
    return private.flower_home() / "fedlab" / "spool"


def new_box(limit: int = 0) -> str:
    """Make a folder, into which files of up to `limit` bytes may be uploaded."""
    (folder := spool_folder() / secrets.token_hex(32)).mkdir(0o700, parents=True)
    if limit:
        (folder / LIMIT).write_text(str(limit))
    return folder.name


def remove(boxes: Iterable[str]) -> None:
    for box in boxes:
        shutil.rmtree(spool_folder() / box, ignore_errors=True)


def described(path: Path, box: str, names: list[str]) -> Manifest:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Manifest(box=box, digest=digest, size=path.stat().st_size, names=names)


def offered(path: Path, names: list[str]) -> Manifest:
    """Give a file that was written into a box the name by which it is fetched."""
    manifest = described(path, path.parent.name, names)
    path.rename(path.with_name(manifest.digest))
    return manifest


def offer(arrays: Mapping[str, NDArray[Any]]) -> Manifest:
    with (path := spool_folder() / new_box() / "new").open("wb") as file:
        for array in arrays.values():
            np.lib.format.write_array(file, array, allow_pickle=False)
    return offered(path, list(arrays))


def received(manifest: Manifest) -> dict[str, NDArray[Any]]:
    """Return an upload's arrays. They are mapped, so they take memory only while they are read."""
    if not ((box := spool_folder() / manifest.box) / LIMIT).exists():
        raise ValueError("it names no upload")
    path = (box / manifest.digest).rename(box / "taken")  # which no further chunk can reach
    if described(path, manifest.box, manifest.names) != manifest:
        raise ValueError("its upload is damaged")
    return mapped(path, manifest.names)


def mapped(path: Path, names: list[str]) -> dict[str, NDArray[Any]]:
    arrays, content = dict[str, NDArray[Any]](), map_file(path)
    with path.open("rb") as file:
        for name in names:
            np.lib.format.read_magic(file)
            shape, is_transposed, dtype = np.lib.format.read_array_header_1_0(file)
            if dtype.kind not in "biuf" or is_transposed:
                raise ValueError(f"{name} is no plain array of numbers")
            span = slice(file.tell(), file.seek(math.prod(shape) * dtype.itemsize, os.SEEK_CUR))
            arrays[name] = content[span].view(dtype).reshape(shape)
    return arrays
