"""A file of equal-sized slots, each holding one client's state as raw bytes."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.payload import Tensors

Numbers = NDArray[np.int64]


class DamagedRows(OSError):
    pass


class RowFile:
    """A row is the tensors of `layout`, in the order of their names. Safe to read from threads."""

    def __init__(self, path: Path, layout: Tensors) -> None:
        self.path, self._layout = path, dict(sorted(layout.items()))
        self._widths = [value.nbytes for value in self._layout.values()]

    def read(self, slots: Numbers, checksums: Numbers) -> Tensors:
        rows = np.zeros((len(slots), sum(self._widths)), np.uint8)
        try:
            with self.path.open("rb") as file:
                for run in _runs(slots):
                    file.seek(int(slots[run.start]) * rows.shape[1])
                    file.readinto(rows[run].data)
        except FileNotFoundError:
            raise DamagedRows(f"{self.path} is missing") from None
        if (_checksums(rows) != checksums).any():
            raise DamagedRows(f"{self.path} is damaged")
        stacked = {
            n: w.new_empty(len(slots), *w.shape, device="cpu") for n, w in self._layout.items()
        }
        for value, part in zip(stacked.values(), np.split(rows, np.cumsum(self._widths)[:-1], 1)):
            _as_bytes(value)[:] = part
        return stacked

    def write(self, slots: Numbers, stacked: Tensors) -> Numbers:
        """Returns the rows' checksums."""
        parts = [_as_bytes(stacked[name].detach().cpu().contiguous()) for name in self._layout]
        rows = np.concatenate(parts, axis=1)
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("rb+" if self.path.exists() else "wb") as file:
            for run in _runs(slots):
                file.seek(int(slots[run.start]) * rows.shape[1])
                file.write(rows[run].data)
        return _checksums(rows)

    def sync(self) -> None:
        if self.path.exists():
            with self.path.open("rb+") as file:
                os.fsync(file.fileno())


def _as_bytes(stacked: torch.Tensor) -> NDArray[np.uint8]:
    return stacked.numpy().reshape(-1).view(np.uint8).reshape(len(stacked), stacked[0].nbytes)


def _checksums(rows: NDArray[np.uint8]) -> Numbers:
    return np.fromiter(map(zlib.crc32, rows), np.int64, len(rows))


def _runs(slots: Numbers) -> Iterator[slice]:
    """Stretches of adjacent slots, each of which takes one read or write."""
    ends = [0, *(np.flatnonzero(np.diff(slots) != 1) + 1).tolist(), len(slots)]
    return map(slice, ends, ends[1:])
