"""Files that are read as arrays, and that take little memory if they are read in chunks."""

import mmap
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

CHUNK = 1 << 22  # numbers
_open = weakref.WeakSet[mmap.mmap]()


def map_file(path: Path) -> NDArray[np.uint8]:
    """Changes go to the file, so its pages can leave memory at any time."""
    with path.open("rb+") as file:
        _open.add(content := mmap.mmap(file.fileno(), 0))
    return np.frombuffer(content, np.uint8)


def chunks(size: int) -> Iterator[slice]:
    """Cut a range into chunks. After each, the mapped files give back the pages that were read."""
    for first in range(0, size, CHUNK):
        yield slice(first, first + CHUNK)
        for content in list(_open) if hasattr(mmap, "MADV_DONTNEED") else ():
            content.madvise(mmap.MADV_DONTNEED)
