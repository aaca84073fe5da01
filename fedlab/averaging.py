"""The weighted mean of clients' weights."""

import logging
from collections.abc import Iterable

import torch
from torch import Tensor

from fedlab.payload import Replies, Tensors

log = logging.getLogger(__name__)


def weighted_mean(replies: Iterable[Replies], current: Tensors) -> Tensors:
    """The mean by sample count, folded stack by stack so that memory does not follow the cohort.

    It sums differences from `current`, so a weight that nobody changed stays the same to the
    bit. Integer and Boolean buffers, such as BatchNorm's counter, take the largest value.
    """
    sums = {name: torch.zeros_like(w) for name, w in current.items() if w.is_floating_point()}
    largest: Tensors = {}
    total = 0
    for stack in replies:
        counts = stack.examples
        if not counts.any():
            continue
        total += int(counts.sum())
        for name, weight in current.items():
            values = stack.arrays[name]
            if name in sums:
                sums[name] += _summed_change(stack, name, weight)
            else:
                peak = values[counts > 0].amax(0)
                largest[name] = torch.maximum(largest.get(name, peak), peak)
    if not total:
        log.warning("No sampled client had anything to train on, so the model is unchanged.")
        return current
    return {
        name: weight + sums[name] / total if name in sums else largest[name]
        for name, weight in current.items()
    }


def sum_ahead(stack: Replies, current: Tensors) -> None:
    """Does a stack's part of `weighted_mean` now, on the thread whose cache still holds it."""
    for name, weight in current.items():
        if weight.is_floating_point():
            stack.summed[name] = _summed_change(stack, name, weight)


def _summed_change(stack: Replies, name: str, weight: Tensor) -> Tensor:
    if name in stack.summed:
        return stack.summed[name]
    changes = (stack.arrays[name] - weight).reshape(len(stack.clients), -1)
    if len(changes) == 1:  # in place, which matters for the large models that come one by one
        return changes.mul_(int(stack.examples)).view(weight.shape)
    return torch.mv(changes.T, stack.examples.to(weight)).view(weight.shape)
