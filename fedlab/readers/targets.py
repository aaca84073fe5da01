"""What a data set's targets look like, from which its task is recognised."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_KEPT = 64  # numbers in a target that stays in memory when the inputs do not
_TAIL = 4


class Extreme(NamedTuple):
    value: float
    place: str  # for a message


@dataclass(frozen=True)
class TargetFacts:
    """The facts of two parts of a data set add up to those of the whole."""

    is_whole: bool
    is_one_hot: bool  # along a target's first axis
    binary_columns: tuple[bool, ...]  # whether each is always 0 or 1; only for a short target
    repeats_input: bool
    follows_input: bool  # whether each label is the next input
    samples: int
    tails: Counter[float]  # how many sequences end in several of each token, as padded ones do
    low: Extreme  # without the ignored label
    high: Extreme

    @classmethod
    def of(
        cls, y: NDArray[Any], x: NDArray[Any], ignored: int, place: Callable[[int], str]
    ) -> "TargetFacts":
        rows, counts = y.reshape(len(y), -1), y.reshape(len(y), -1) != ignored
        binary = (rows == 0) | (rows == 1)
        lows, highs = (np.where(counts, rows, end) for end in (np.inf, -np.inf))
        lowest, highest = int(lows.min(1).argmin()), int(highs.max(1).argmax())
        first = x.reshape(len(x), -1)[:, : rows.shape[1]]
        is_as_long = first.shape == rows.shape and rows.shape[1] > 1
        return cls(
            y.dtype.kind != "f" or not (rows % 1).any(),
            y.ndim > 1 and y.shape[1] > 1 and bool(binary.all() and (y.sum(1) == 1).all()),
            tuple(binary.all(0).tolist()) if rows.shape[1] <= MOST_KEPT else (),
            is_as_long and bool((first == rows)[counts].all()),
            is_as_long and bool((first[:, 1:] == rows[:, :-1])[counts[:, :-1]].all()),
            len(y),
            Counter(
                rows[(rows[:, -_TAIL:] == rows[:, -1:]).all(1), -1].tolist()
                if y.ndim == 2 and rows.shape[1] > _TAIL
                else ()
            ),
            Extreme(float(lows[lowest].min()), place(lowest)),
            Extreme(float(highs[highest].max()), place(highest)),
        )

    def __add__(self, other: "TargetFacts") -> "TargetFacts":
        return TargetFacts(
            self.is_whole and other.is_whole,
            self.is_one_hot and other.is_one_hot,
            tuple(map(min, self.binary_columns, other.binary_columns)),
            self.repeats_input and other.repeats_input,
            self.follows_input and other.follows_input,
            self.samples + other.samples,
            self.tails + other.tails,
            min(self.low, other.low, key=lambda end: end.value),
            max(self.high, other.high, key=lambda end: end.value),
        )

    @property
    def is_binary(self) -> bool:
        return self.is_whole and self.low.value >= 0 and self.high.value <= 1
