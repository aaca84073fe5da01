"""Conditions on a table's own columns, such as `age > 60`, which mean the same on every client.

A condition is a number, and a rule is a row of them that is padded with ALWAYS. Thresholds come
from a grid of round numbers around the column's pooled mean, and so are no single row's value.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.data.preprocessing import Moments, Profile

ALWAYS = -1
_CUTS = 32  # for each input; condition = (2 * input + is_negated) * _CUTS + the cut's place


class Conditions:
    """`like` has the type and the device of the model's inputs."""

    def __init__(self, profile: Profile, like: Tensor) -> None:
        # Of each input, with its place in there.
        self._features = [(f, place) for f in profile.features for place in range(len(f.inputs))]
        self._is_number = np.array([bool(f.moments.count) and not n for f, n in self._features])
        self._column = np.cumsum([not place for _, place in self._features])
        cuts = np.full((len(self._features), _CUTS), 0.5)
        usable = np.zeros((len(cuts), 2, _CUTS), bool)
        for index, (feature, place) in enumerate(self._features):
            # Of two categories, "not the one" is the other.
            usable[index, :, 0] = True, len(feature.categories) != 2 or place == 2
            if self._is_number[index]:
                # As the inputs are standardised, so that a value on a threshold stays on it.
                moments, usable[index] = feature.moments, True
                cuts[index] = (_grid(moments) - moments.mean) / moments.spread
        self._cuts, self.usable = torch.from_numpy(cuts).to(like), usable.reshape(len(cuts), -1)

    def on(self, inputs: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the conditions on these inputs, with each one's roundest thresholds first."""
        row, place = self.usable[inputs].nonzero()
        return inputs[row] * self.usable.shape[1] + place

    def clash(self, rules: NDArray[np.int64], others: NDArray[np.int64]) -> NDArray[np.bool]:
        """Return [rules, others]. A rule names a column once, or twice for a range of numbers."""
        own, new = kind_of(rules)[..., None], kind_of(others)
        is_range = (own ^ new == 1) & self._is_number[new // 2]
        return ((self._column[own // 2] == self._column[new // 2]) & ~is_range & (own >= 0)).any(1)

    def exist(self, rules: Tensor) -> bool:
        """Return whether each row is a rule: some conditions, and then padding."""
        rows = rules.cpu().numpy()
        if (rows[:, 0] == ALWAYS).any() or ((rows < ALWAYS) | (rows >= self.usable.size)).any():
            return False
        return bool(self.usable.ravel()[rows[rows != ALWAYS]].all())

    def fire(self, x: Tensor, rules: Tensor) -> Tensor:
        """Return [..., rows, rules] for `x` [..., rows, inputs] and `rules` [..., rules, length].

        No condition holds for a missing value, except that it is missing.
        """
        fires = x.new_ones(*x.shape[:-1], rules.shape[-2], dtype=torch.bool)
        for own in rules.long()[..., None, :, :].unbind(-1):
            kinds = own.clamp(min=0) // _CUTS
            values = x.take_along_dim(kinds // 2, -1)
            holds = (values > self._cuts[kinds // 2, own % _CUTS]) != (kinds % 2 == 1)
            fires &= (holds & ~_is_empty(values)) | (own == ALWAYS)
        return fires

    def apply_to(self, x: Tensor, conditions: NDArray[np.int64]) -> Tensor:
        """Return [rows, conditions]: whether the row has a value in the condition's column."""
        return ~_is_empty(x[:, kind_of(conditions) // 2])

    def text(self, rule: list[int]) -> str:
        return " AND ".join(self._text(condition) for condition in rule if condition != ALWAYS)

    def _text(self, condition: int) -> str:
        index, is_negated = divmod(kind_of(condition), 2)
        feature, place = self._features[index]
        name = f"column {feature.name}" if feature.name.isdigit() else feature.name
        if self._is_number[index]:
            threshold = _grid(feature.moments)[condition % _CUTS]
            return f"{name} {'<=' if is_negated else '>'} {threshold:.15g}"
        if place < len(feature.categories):
            return f"{name} {'!=' if is_negated else '='} {feature.categories[place]}"
        return f"{name} is {'known' if is_negated else 'missing'}"


def kind_of(conditions: Any) -> Any:
    """Conditions of one kind differ only in their thresholds."""
    return conditions // _CUTS


def _is_empty(values: Tensor) -> Tensor:
    return (values == 0) & values.signbit()  # see Profile.transform


def _grid(moments: Moments) -> NDArray[Any]:
    """Multiples of 1, 2 or 5 times a power of ten, at most half a deviation apart."""
    power = math.floor(math.log10(moments.spread / 2))
    step = max(each for each in (1, 2, 5) if each == 1 or each * 10.0**power <= moments.spread / 2)
    digits = step * (round(moments.mean / step / 10.0**power) + np.arange(_CUTS) - _CUTS // 2)
    roundness = sum((digits % unit == 0).astype(int) for unit in (5, 10, 50, 100, 1000, 10**18))
    digits = digits[np.argsort(-roundness, kind="stable")]
    return digits * 10.0**power if power >= 0 else digits / 10.0**-power
