"""A file of equal-sized slots, each holding one client's state as raw bytes."""

import logging
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.core.payload import Tensors
from fedlab.support import atomic
from fedlab.support.parity import Bytes, parity_of, parity_width, repair

log = logging.getLogger(__name__)
Numbers = NDArray[np.int64]


class DamagedRows(OSError):
    pass


class RowFile:
    """A row is the tensors of `layout`, in the order of their names. Safe to read from threads.

    Checkpoints share their unchanged rows, so one cannot stand in for another's damage. A second
    file therefore holds each slot's parity, by which a row is repaired as it is read.
    """

    def __init__(self, path: Path, layout: Tensors, private: bool = False) -> None:
        self.path, self._layout = path, dict(sorted(layout.items()))
        self._parity, self._mode = path.with_suffix(".parity"), 0o600 if private else 0o666
        self._widths = [value.nbytes for value in self._layout.values()]
        self._repaired: set[int] = set()

    def read(self, slots: Numbers, checksums: Numbers) -> Tensors:
        if not self.path.exists():
            raise DamagedRows(f"{self.path} is missing")
        rows = _read(self.path, slots, sum(self._widths))
        for place in np.flatnonzero(_checksums(rows) != checksums):
            self._repair(rows[place], int(slots[place]), int(checksums[place]))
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
        for path, content in ((self.path, rows), (self._parity, parity_of(rows))):
            if not path.exists():
                path.touch(self._mode)
            with atomic.naming(path), path.open("rb+") as file:
                for run in _runs(slots):
                    file.seek(int(slots[run.start]) * content.shape[1])
                    file.write(content[run].data)
        return _checksums(rows)

    def sync(self) -> None:
        if self.path.exists():
            with atomic.naming(self.path), self.path.open("rb+") as file:
                os.fsync(file.fileno())

    def _repair(self, row: Bytes, slot: int, checksum: int) -> None:
        if not self._parity.exists() or not repair(
            row, _read(self._parity, np.array([slot]), parity_width(len(row)))[0], checksum
        ):
            raise DamagedRows(f"{self.path} is damaged")
        if slot not in self._repaired:
            self._repaired.add(slot)
            log.warning(
                "A state in %s was damaged, and is repaired. No round had to be repeated for it.",
                self.path,
            )


def _read(path: Path, slots: Numbers, width: int) -> Bytes:
    """What lies beyond the file's end is read as zeros."""
    rows = np.zeros((len(slots), width), np.uint8)
    with path.open("rb") as file:
        for run in _runs(slots):
            file.seek(int(slots[run.start]) * width)
            file.readinto(rows[run].data)
    return rows


def _as_bytes(stacked: torch.Tensor) -> NDArray[np.uint8]:
    return stacked.numpy().reshape(-1).view(np.uint8).reshape(len(stacked), stacked[0].nbytes)


def _checksums(rows: NDArray[np.uint8]) -> Numbers:
    return np.fromiter(map(zlib.crc32, rows), np.int64, len(rows))


def _runs(slots: Numbers) -> Iterator[slice]:
    """Stretches of adjacent slots, each of which takes one read or write."""
    ends = [0, *(np.flatnonzero(np.diff(slots) != 1) + 1).tolist(), len(slots)]
    return map(slice, ends, ends[1:])
