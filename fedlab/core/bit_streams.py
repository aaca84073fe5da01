"""Counter-based randomness: every draw is a hash of (seed, round, client, purpose, position).

No generator holds state, so a client's draws do not depend on which clients it is stacked with,
on the number of workers, or on whether the run was resumed.
"""

from __future__ import annotations

import hashlib
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.uint64]
_SMALL_POPULATION = 4096  # which is quicker to rank whole
_STEP, _MASK = 0x9E3779B97F4A7C15, 2**64 - 1
# As arrays, which NumPy would otherwise make of them in every call.
_GOLDEN, *_FACTORS = (
    np.array(n, np.uint64) for n in (_STEP, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_SHIFTS = [np.array(n, np.uint64) for n in (30, 27, 31)]
_FEW = 4  # keys, which Python's own integers mix sooner than NumPy does


def _mix(z: Bits) -> Bits:
    """SplitMix64's output function, in place."""
    z ^= z >> _SHIFTS[0]
    z *= _FACTORS[0]
    z ^= z >> _SHIFTS[1]
    z *= _FACTORS[1]
    z ^= z >> _SHIFTS[2]
    return z


def _mix_one(z: int) -> int:
    """The same for a single number, for which NumPy's calls would take most of the time."""
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & _MASK
    return z ^ z >> 31


def _descend(key: int, labels: tuple[str | int, ...]) -> int:
    for label in labels:
        key = _mix_one((key + _STEP & _MASK) ^ _word(label))
    return key


def _word(label: str | int) -> int:
    return _hashed(label) if isinstance(label, str) else int(label)


@cache
def _hashed(label: str) -> int:
    return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest(), "little")


class BitStream:
    """One independent source of numbers per client. Draws have the client as their first axis.

    Drawing twice gives the same numbers; take a `child` for each purpose. A longer draw starts
    with the shorter one, so padding a batch does not change the numbers of its real samples.
    """

    def __init__(self, keys: Bits, labels: tuple[str | int, ...] = ()) -> None:
        self._keys = keys
        self._labels = labels  # hashed on the first draw: most children are never drawn from

    @classmethod
    def of(cls, seed: int, round: int = 0, clients: NDArray[Any] | None = None) -> Self:
        """The clients' streams in a round, or the server's one stream if none are given."""
        root = _descend(0, (seed, round, "server" if clients is None else "client"))
        if clients is None or len(clients) <= _FEW:
            ids = [0] if clients is None else clients.tolist()
            return cls(np.array([_mix_one(root + (n + 1) * _STEP & _MASK) for n in ids], np.uint64))
        return cls(_mix(clients.astype(np.uint64) * _GOLDEN + np.uint64(root + _STEP & _MASK)))

    @property
    def keys(self) -> Bits:
        keys = self._keys
        if keys.ndim == 1 and len(keys) <= _FEW:
            return np.array([_descend(key, self._labels) for key in keys.tolist()], np.uint64)
        for label in self._labels:
            keys = _mix((keys + _GOLDEN) ^ np.uint64(_word(label)))
        return keys

    def child(self, *labels: str | int) -> Self:
        return type(self)(self._keys, self._labels + labels)

    def __getitem__(self, clients: slice) -> Self:
        return type(self)(self._keys[clients], self._labels)

    def bits(self, count: int, start: int = 0) -> Bits:
        """The 64-bit words at positions `start` to `start + count`, as [clients, count]."""
        positions = np.arange(start + 1, start + count + 1, dtype=np.uint64)
        return _mix(self.keys[:, None] + positions * _GOLDEN)

    def subset(self, population: int, size: int) -> NDArray[np.int64]:
        """A uniform draw without replacement, in rising order. Its cost follows `size`."""
        if size == population:
            return np.arange(size)
        if population <= max(_SMALL_POPULATION, 8 * size):
            return np.sort(np.argpartition(self.bits(population)[0], size - 1)[:size])
        chosen, drawn = np.empty(0, np.uint64), 0
        while missing := size - len(chosen):
            chosen = np.sort(np.append(chosen, self.bits(missing, drawn) % np.uint64(population)))
            chosen, drawn = chosen[np.append(True, chosen[1:] != chosen[:-1])], drawn + missing
        return chosen.astype(np.int64)

    def seed(self) -> int:
        """The first client's key, for code that can only take a seed."""
        return int(self.keys[0] >> np.uint64(1))

    def generator(self) -> np.random.Generator:
        """A NumPy generator for work done once, such as partitioning."""
        return np.random.default_rng(self.seed())
