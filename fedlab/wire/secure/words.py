"""Named arrays of numbers as one vector of 64-bit words, whose sum is exact."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedlab.core.disclosure import Refusal
from fedlab.wire.secure.party import Words

_UNIT, _FRACTION = 2.0**32, 2.0**40  # of a narrow number, and of a wide one's second word


class Entry(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # in which the server reads it
    is_wide: bool  # two words for each number, for sums that may be huge or tiny

    @property
    def words(self) -> int:
        return math.prod(self.shape) * (1 + self.is_wide)


Layout = dict[str, Entry]


def encoded(values: NDArray[np.float64], is_wide: bool, cohort: int) -> Words:
    flat = values.ravel()
    if not (abs(flat) < (2.0**62 if is_wide else 2.0**30) / cohort).all():
        raise Refusal("Its result is too large for a secure sum, or not finite. Lower train.lr.")
    if is_wide:
        whole = np.floor(flat)
        flat = np.concatenate([whole, (flat - whole) * _FRACTION])
    return np.rint(flat if is_wide else flat * _UNIT).astype(np.int64).view(np.uint64)


def joined(parts: Mapping[str, Words], layout: Layout) -> Words:
    """What a client lacks of the layout counts as zeros."""
    return np.concatenate(
        [
            parts[n] if n in parts else np.zeros(entry.words, np.uint64)
            for n, entry in layout.items()
        ]
    )


def decoded(words: Words, layout: Layout) -> dict[str, NDArray[Any]]:
    found, first = {}, 0
    for name, entry in layout.items():
        own = (
            words[first : (first := first + entry.words)]
            .view(np.int64)
            .reshape(1 + entry.is_wide, -1)
        )
        found[name] = (own[0] + own[1] / _FRACTION if entry.is_wide else own[0] / _UNIT).reshape(
            entry.shape
        )
    return found
