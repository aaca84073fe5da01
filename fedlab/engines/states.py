"""The simulated clients' states: in memory up to a budget, and on disk beyond it.

The file that takes the overflow also serves the checkpoints. A changed state goes to a slot that no
kept checkpoint names, so a checkpoint is an index of slots and writes only what has changed.
"""

import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from fedlab.core.payload import Tensors, on_device, prefixed, under
from fedlab.engines.row_file import Numbers, RowFile
from fedlab.support.errors import RunError

_INITIAL = -1  # the slot of a state that is still the initial one, or was never written
_PROTECTED = 3  # checkpoints: the two that are kept, and the one on its way to the disk
_BLOCK = 1 << 23  # bytes that move at a time


class StateTable:
    """One architecture's states, by row. The first rows are the ones in memory."""

    def __init__(self, initial: Tensors, count: int, budget: int) -> None:
        self.initial, self.count = initial, count
        self.row_bytes = sum(value.nbytes for value in initial.values())
        self._held = min(count, budget // self.row_bytes) if self.row_bytes else count
        self._memory = _repeated(initial, self._held)
        self._unsaved = np.zeros(self._held, bool)
        self._slots, self._checksums = np.full(count, _INITIAL), np.zeros(count, np.int64)
        self._protected: deque[Numbers] = deque(maxlen=_PROTECTED)
        self._free, self._end = np.empty(0, np.int64), 0
        self._file: RowFile | None = None

    def read(self, rows: Numbers) -> Tensors:
        """A stacked copy."""
        if (rows < self._held).all():
            return _selected(self._memory, rows)
        stacked, held = _repeated(self.initial, len(rows)), rows < self._held
        _put(stacked, held.nonzero()[0], _selected(self._memory, rows[held]))
        stored = (~held & (self._slots[rows] != _INITIAL)).nonzero()[0]
        if len(stored):
            _put(stacked, stored, self._load(rows[stored]))
        return stacked

    def write(self, rows: Numbers, changed: Tensors) -> None:
        for name, value in changed.items():
            like = self.initial.get(name)
            if like is None or (value.shape, value.dtype) != ((len(rows), *like.shape), like.dtype):
                raise RunError(f"A client's state {name} has another shape or type than at first.")
        if not changed:
            return
        held = rows < self._held
        _put(self._memory, rows[held], _selected(changed, held.nonzero()[0], copy=False))
        self._unsaved[rows[held]] = True
        if self.row_bytes and len(places := (~held).nonzero()[0]):
            before = {} if len(changed) == len(self.initial) else self.read(rows[places])
            self._store(rows[places], before | _selected(changed, places, copy=False))

    def blocks(self, rows: Numbers) -> Iterator[Numbers]:
        """`rows` in pieces that take little memory."""
        length = max(1, _BLOCK // max(1, self.row_bytes))
        return (rows[first : first + length] for first in range(0, len(rows), length))

    def keep_in(self, path: Path, private: bool = False) -> None:
        """Name the file for states beyond the budget. By default it is a temporary one."""
        self._file = RowFile(path, self.initial, private)

    def index(self) -> Tensors:
        """What a checkpoint holds of the states."""
        if not self.initial:
            return {}
        arrays = {"slots": self._slots, "checksums": self._checksums}
        return prefixed("initial", self.initial) | {n: torch.tensor(a) for n, a in arrays.items()}

    def save(self) -> None:
        """Writes what has changed, and protects the rows that `index` then names."""
        if not self.row_bytes:
            return
        for rows in self.blocks(self._unsaved.nonzero()[0]):
            self._store(rows, self.read(rows))
        self._unsaved[:] = False
        self._protect(self._slots)

    def sync(self) -> None:
        if self._file and self.row_bytes:
            self._file.sync()

    def resume(self, index: Tensors, older: Tensors) -> None:
        """Restore a checkpoint's states after `keep_in`. All are read, so damage shows now."""
        if not self.row_bytes:
            return
        self._adopt(index)
        for name, values in self._memory.items():
            values.copy_(self.initial[name])
        for rows in self.blocks((self._slots != _INITIAL).nonzero()[0]):
            held = (rows < self._held).nonzero()[0]
            _put(self._memory, rows[held], _selected(self._load(rows), held, copy=False))
        for each in (older, index):
            if "slots" in each:
                self._protect(each["slots"].numpy())

    @classmethod
    def stored(cls, index: Tensors, path: Path, initial: Tensors) -> "StateTable":
        """A checkpoint's states, to look up a few of them."""
        table = cls(initial, len(index.get("slots", ())), 0)
        table.keep_in(path)
        if table.row_bytes:
            table._adopt(index)
        return table

    def _adopt(self, index: Tensors) -> None:
        saved = under("initial", index)
        self.initial = {name: saved[name].to(like.device) for name, like in self.initial.items()}
        self._slots, self._checksums = (index[n].numpy().copy() for n in ("slots", "checksums"))

    def _protect(self, slots: Numbers) -> None:
        self._protected.append(slots.copy())
        self._end = max(self._end, int(slots.max(initial=_INITIAL)) + 1)
        taken = np.zeros(self._end + 1, bool)  # the last place is that of _INITIAL
        for each in self._protected:
            taken[each] = True
        self._free = (~taken[:-1]).nonzero()[0]

    def _load(self, rows: Numbers) -> Tensors:
        assert self._file is not None
        return self._file.read(self._slots[rows], self._checksums[rows])

    def _store(self, rows: Numbers, stacked: Tensors) -> None:
        if self._file is None:
            folder = tempfile.mkdtemp(prefix="fedlab-states-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self._file = RowFile(Path(folder, "states.bin"), self.initial)
        # A slot taken since the last checkpoint is in none, and is simply written again.
        slots = self._slots[rows]
        moving = slots == (self._protected[-1][rows] if self._protected else _INITIAL)
        reused, self._free = np.split(self._free, [moving.sum()])
        new = np.arange(self._end, self._end + moving.sum() - len(reused))
        slots[moving], self._end = np.concatenate([reused, new]), self._end + len(new)
        self._checksums[rows] = self._file.write(slots, stacked)
        self._slots[rows] = slots


def _repeated(state: Tensors, count: int) -> Tensors:
    return {name: w.new_empty(count, *w.shape).copy_(w) for name, w in state.items()}


def _selected(stacked: Tensors, rows: Numbers, copy: bool = True) -> Tensors:
    """Without `copy`, the rows are in order, and all of them are the tensors themselves."""
    return {
        name: w.index_select(0, on_device(rows, w.device)) if copy or len(rows) < len(w) else w
        for name, w in stacked.items()
    }


def _put(stacked: Tensors, rows: Numbers, values: Tensors) -> None:
    for name, value in values.items():
        device = stacked[name].device
        stacked[name].index_copy_(0, on_device(rows, device), value.to(device))
