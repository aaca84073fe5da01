"""Aggregators that a minority of faulty clients cannot move far.

Every client counts the same, because a faulty one may also be the largest. They need all of a
round's replies in memory at once.
"""

import itertools
import logging
from collections.abc import Iterable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fedlab.config.schema import Count, NoBoolean, Positive, Whole
from fedlab.core.payload import Replies, Tensors
from fedlab.models.architecture import Architecture
from fedlab.pieces.base import Aggregator, Piece, Weigh
from fedlab.pieces.vectors import joined, moved, updates
from fedlab.setup import Setup
from fedlab.support.errors import InputError

log = logging.getLogger(__name__)
_SETTLED = 1e-7  # a step this short, against the point's length, ends the geometric median's search
_SORTED_AT_ONCE = 1 << 13  # coordinates, which then stay in the cache
_FEW_ROWS = 32


class RobustRule(Piece):
    nnm: Whole = 0
    clip: Positive | None = None

    def fewest_replies(self) -> int:
        return 1

    def step(self, updates: Tensor) -> Tensor:
        """Return the server's step, for `updates` [clients, numbers]."""
        raise NotImplementedError

    def step_after(self, last: Tensor, updates: Tensor) -> Tensor:
        """The same, for a rule that remembers its `last` step."""
        return self.step(updates)

    @property
    def needed(self) -> int:
        return max(self.fewest_replies(), 2 * self.nnm + 1)

    def defended(self, updates: Tensor, last: Tensor) -> Tensor:
        """Return the step after clipping and nearest-neighbour mixing (Allouah et al., 2023)."""
        if self.clip:
            updates = updates * _clipping(updates, self.clip)[:, None].to(updates)
        if self.nnm:
            count = len(updates) - self.nnm
            nearest = _distances(updates).argsort(stable=True)[:, :count]
            updates = (
                updates.new_zeros(len(updates), len(updates)).scatter(1, nearest, 1 / count)
                @ updates
            )
        return self.step_after(last, updates)

    def require(self, replies: int) -> None:
        if replies < self.needed:
            keys = ", ".join(
                f"aggregator.{k}={value}" for k, value in self if value and k != "name"
            )
            raise InputError(
                f"aggregator={self.name}{f' with {keys}' * bool(keys)} needs {self.needed} clients "
                f"in a round, and there are {replies}."
            )

    def aggregator(self, setup: Setup, averaged: Architecture) -> Aggregator:
        return RobustMean(self)


class Median(RobustRule):
    def step(self, updates: Tensor) -> Tensor:
        return _trimmed(updates, (len(updates) - 1) // 2)  # the mean of the middle one or two


class TrimmedMean(RobustRule):
    trim: Annotated[float, Field(gt=0, lt=0.5), NoBoolean]

    def fewest_replies(self) -> int:
        """With fewer, nothing would be trimmed."""
        return next(
            count for count in itertools.count(int(1 / self.trim)) if int(self.trim * count)
        )

    def step(self, updates: Tensor) -> Tensor:
        return _trimmed(updates, int(self.trim * len(updates)))


class Krum(RobustRule):
    """The clients nearest to their n - f - 2 nearest neighbours (Blanchard et al., 2017)."""

    faulty: Whole
    keep: Count

    def fewest_replies(self) -> int:
        return max(2 * self.faulty + 3, self.keep)

    def step(self, updates: Tensor) -> Tensor:
        scores = _krum_scores(_distances(updates), self.faulty)
        return updates[scores.argsort(stable=True)[: self.keep]].mean(0)


class Bulyan(RobustRule):
    """Krum picks n - 2f updates, one after another. Each weight is then the mean of the n - 4f of
    their values that are nearest to their median (El Mhamdi et al., 2018).
    """

    faulty: Whole

    def fewest_replies(self) -> int:
        return 4 * self.faulty + 3

    def step(self, updates: Tensor) -> Tensor:
        distances, left, picked = _distances(updates).cpu(), list(range(len(updates))), []
        while len(left) > 2 * self.faulty:
            picked.append(
                left.pop(int(_krum_scores(distances[left][:, left], self.faulty).argmin()))
            )
        chosen = updates[picked]
        gaps = (chosen - _trimmed(chosen, (len(chosen) - 1) // 2)).abs()
        return chosen.gather(
            0, gaps.argsort(dim=0, stable=True)[: len(chosen) - 2 * self.faulty]
        ).mean(0)


class GeometricMedian(RobustRule):
    """By smoothed Weiszfeld steps from 0 (Pillutla et al., 2022)."""

    steps: Count
    smoothing: Positive

    def step(self, updates: Tensor) -> Tensor:
        rows = updates.double()
        point = torch.zeros_like(rows[0])
        for _ in range(self.steps):
            pulls = 1 / (rows - point).norm(dim=1).clamp(min=self.smoothing)
            before, point = point, pulls @ rows / pulls.sum()
            if (point - before).norm() <= _SETTLED * point.norm():
                break
        return point.to(updates)


class CenteredClipping(RobustRule):
    """v <- v + mean_i clip(x_i - v, radius), from the last step (Karimireddy et al., 2021).

    No one radius suits all models, so by default it is the median distance from v.
    """

    radius: Positive | None
    steps: Count

    def step_after(self, last: Tensor, updates: Tensor) -> Tensor:
        rows, centre = updates.double(), last.double()
        for _ in range(self.steps):
            gaps = rows - centre
            centre = centre + _clipping(gaps, self.radius) @ gaps / len(rows)
        return centre.to(updates)


def _clipping(rows: Tensor, radius: float | None) -> Tensor:
    """Return the factors that shorten the rows to `radius`, or to their median length."""
    lengths = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
    bound = radius or lengths.sort().values[(len(rows) - 1) // 2]
    return torch.where(lengths > bound, bound / lengths, 1)


def _distances(updates: Tensor) -> Tensor:
    # Not by matrix products, in which one huge update would round the others' distances away.
    count, pairs = len(updates), torch.pdist(updates.double())
    above = pairs.new_zeros(count, count)
    above[tuple(torch.triu_indices(count, count, 1, device=pairs.device))] = pairs
    return above + above.T


def _krum_scores(distances: Tensor, faulty: int) -> Tensor:
    return distances.square().sort(1).values[:, 1 : max(2, len(distances) - faulty - 1)].sum(1)


def _trimmed(updates: Tensor, cut: int) -> Tensor:
    parts = updates.split(_SORTED_AT_ONCE, 1)
    return torch.cat([_sorted(part)[cut : len(part) - cut].mean(0) for part in parts])


def _sorted(rows: Tensor) -> Tensor:
    """Sort each column. For few rows, swapping whole neighbours is several times faster."""
    if len(rows) > _FEW_ROWS or not rows.is_cpu:
        return rows.sort(0).values
    rows = rows.clone()
    for turn in range(len(rows)):  # odd-even transposition
        first, second = rows[turn % 2 : -1 : 2], rows[turn % 2 + 1 :: 2]
        least = torch.minimum(first, second)
        torch.maximum(first, second, out=second)
        first.copy_(least)
    return rows


class RobustMean(Aggregator):
    def __init__(self, rule: RobustRule) -> None:
        super().__init__()
        self.rule = rule
        if type(rule).step_after is not RobustRule.step_after:
            self.state = {"last": torch.empty(0)}

    def last_step(self, like: Tensor) -> Tensor:
        last = self.state.get("last", like[:0])
        return last if len(last) else torch.zeros_like(like)

    def combine(
        self, replies: Iterable[Replies], current: Tensors, weigh: Weigh | None, server_round: int
    ) -> Tensors | None:
        stacks = [
            stack.only(stack.examples > 0) if not stack.examples.all() else stack
            for stack in replies
        ]
        if (count := sum(len(stack.clients) for stack in stacks)) < self.rule.needed:
            log.warning("%d replies are too few for %s, and none is used.", count, self.rule.name)
            return None
        arrays = joined(stacks, current).arrays
        real = {name: weight for name, weight in current.items() if weight.is_floating_point()}
        whole = {n: arrays[n].sort(0).values[count // 2] for n in current.keys() - real.keys()}
        rows = updates(arrays, real)
        step = self.rule.defended(rows, self.last_step(rows[0]))
        self.state = dict.fromkeys(self.state, step)
        return current | whole | moved(real, step)
