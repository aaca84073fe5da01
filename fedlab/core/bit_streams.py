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
_GOLDEN = np.uint64(_STEP)


def _mix(z: Bits) -> Bits:
    """SplitMix64's output function, in place."""
    z ^= z >> np.uint64(30)
    z *= np.uint64(0xBF58476D1CE4E5B9)
    z ^= z >> np.uint64(27)
    z *= np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return z


def _mix_one(z: int) -> int:
    """The same for a single number, for which NumPy's calls would take most of the time."""
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & _MASK
    return z ^ z >> 31


@cache
def _word(label: str) -> int:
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
        root = cls(np.zeros(1, np.uint64), (seed, round, "server" if clients is None else "client"))
        ids = np.zeros(1, np.uint64) if clients is None else clients.astype(np.uint64)
        return cls(_mix(root.keys + (ids + np.uint64(1)) * _GOLDEN))

    @property
    def keys(self) -> Bits:
        keys = self._keys
        words = [_word(label) if isinstance(label, str) else int(label) for label in self._labels]
        if keys.shape == (1,):
            key = int(keys[0])
            for word in words:
                key = _mix_one((key + _STEP & _MASK) ^ word)
            return np.array([key], np.uint64)
        for word in words:
            keys = _mix((keys + _GOLDEN) ^ np.uint64(word))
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
