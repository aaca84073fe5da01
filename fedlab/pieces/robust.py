"""Aggregators that a minority of faulty clients cannot move far.

Every client counts the same, because a faulty one may also be the largest. They need all of a
round's replies in memory at once.
"""

import itertools
import logging
from collections.abc import Iterable
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedlab.config.schema import Count, NoBoolean, Whole
from fedlab.core.payload import Replies, Tensors
from fedlab.models.architecture import Architecture
from fedlab.pieces.base import Aggregator, Piece, Weigh
from fedlab.pieces.vectors import moved, updates
from fedlab.setup import Setup
from fedlab.support.errors import InputError

log = logging.getLogger(__name__)


class RobustRule(Piece):
    def fewest_replies(self) -> int:
        return 1

    def step(self, updates: Tensor) -> Tensor:
        """Return the server's step, for `updates` [clients, numbers]."""
        raise NotImplementedError

    def aggregator(self, setup: Setup, averaged: Architecture) -> Aggregator:
        if setup.cohort_size < self.fewest_replies():
            keys = ", ".join(f"aggregator.{key}={value}" for key, value in self if key != "name")
            raise InputError(
                f"aggregator={self.name} with {keys} needs {self.fewest_replies()} clients in a "
                f"round, and there are {setup.cohort_size}."
            )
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
        # Not by matrix products, in which one huge update would round the others' distances away.
        rows = updates.double()
        distances = torch.cdist(rows, rows, compute_mode="donot_use_mm_for_euclid_dist").square()
        scores = distances.sort(1).values[:, 1 : len(rows) - self.faulty - 1].sum(1)
        return updates[scores.argsort(stable=True)[: self.keep]].mean(0)


def _trimmed(updates: Tensor, cut: int) -> Tensor:
    return updates.sort(0).values[cut : len(updates) - cut].mean(0)


class RobustMean(Aggregator):
    def __init__(self, rule: RobustRule) -> None:
        super().__init__()
        self._rule = rule

    def combine(
        self, replies: Iterable[Replies], current: Tensors, weigh: Weigh | None, server_round: int
    ) -> Tensors | None:
        stacks = [stack.only(stack.examples > 0) for stack in replies]
        if (count := sum(len(stack.clients) for stack in stacks)) < self._rule.fewest_replies():
            log.warning("%d replies are too few for %s, and none is used.", count, self._rule.name)
            return None
        order = np.argsort(np.concatenate([stack.clients for stack in stacks]))
        arrays = {name: torch.cat([s.arrays[name] for s in stacks])[order] for name in current}
        real = {name: weight for name, weight in current.items() if weight.is_floating_point()}
        whole = {n: arrays[n].sort(0).values[count // 2] for n in current.keys() - real.keys()}
        return current | whole | moved(real, self._rule.step(updates(arrays, real)))
