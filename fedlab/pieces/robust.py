"""Aggregators that a minority of faulty clients cannot move far.

Every client counts the same, because a faulty one may also be the largest. They need all of a
round's replies in memory at once.
"""

import itertools
import logging
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from fedlab.config.schema import Choice, Krum, TrimmedMean
from fedlab.payload import Replies, Tensors
from fedlab.pieces.vectors import moved, updates

log = logging.getLogger(__name__)


def fewest_replies(options: Choice) -> int:
    if isinstance(options, TrimmedMean):  # fewer would be a plain mean
        return next(
            count for count in itertools.count(int(1 / options.trim)) if int(options.trim * count)
        )
    return max(2 * options.faulty + 3, options.keep) if isinstance(options, Krum) else 1


def robust_mean(options: Choice, replies: Iterable[Replies], current: Tensors) -> Tensors | None:
    """None if the replies are too few."""
    stacks = [stack.only(stack.examples > 0) for stack in replies]
    if (count := sum(len(stack.clients) for stack in stacks)) < fewest_replies(options):
        log.warning("%d replies are too few for %s, and none is used.", count, options.name)
        return None
    order = np.argsort(np.concatenate([stack.clients for stack in stacks]))
    arrays = {name: torch.cat([s.arrays[name] for s in stacks])[order] for name in current}
    real = {name: weight for name, weight in current.items() if weight.is_floating_point()}
    steps = updates(arrays, real)
    if isinstance(options, Krum):
        step = steps[_krum(steps, options)].mean(0)
    else:  # the median is the mean of the middle one or two
        cut = int(options.trim * count) if isinstance(options, TrimmedMean) else (count - 1) // 2
        step = steps.sort(0).values[cut : count - cut].mean(0)
    whole = {n: arrays[n].sort(0).values[count // 2] for n in current.keys() - real.keys()}
    return current | whole | moved(real, step)


def _krum(steps: Tensor, options: Krum) -> Tensor:
    """The clients nearest to their n - f - 2 nearest neighbours (Blanchard et al., 2017)."""
    # Not by matrix products, in which one huge update would round the others' distances away.
    rows = steps.double()
    distances = torch.cdist(rows, rows, compute_mode="donot_use_mm_for_euclid_dist").square()
    scores = distances.sort(1).values[:, 1 : len(rows) - options.faulty - 1].sum(1)
    return scores.argsort(stable=True)[: options.keep]
