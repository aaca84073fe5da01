"""The weighted mean of clients' weights."""

import logging
from collections.abc import Iterable

import torch
from torch import Tensor

from fedlab.core import mapped
from fedlab.core.payload import Replies, Tensors
from fedlab.pieces.base import Aggregator, Weigh
from fedlab.stacking.kernels.library import library_for
from fedlab.support.errors import RunError

log = logging.getLogger(__name__)


class WeightedMean(Aggregator):
    """The mean by sample count, folded stack by stack so that memory does not follow the cohort.

    It sums differences from `current`, so a weight that nobody changed stays the same to the
    bit. Integer and Boolean buffers, such as BatchNorm's counter, take the largest value.
    """

    takes_weights = True

    def combine(
        self, replies: Iterable[Replies], current: Tensors, weigh: Weigh | None, server_round: int
    ) -> Tensors | None:
        sums = {name: torch.zeros_like(w) for name, w in current.items() if w.is_floating_point()}
        largest, total = Tensors(), 0.0
        for stack in replies:
            weights = weigh(stack).cpu() if weigh else stack.examples
            if weigh and (weights.shape != stack.examples.shape or not (weights >= 0).all()):
                raise RunError("The weights of an average should be one number >= 0 per client.")
            if not weights.any():
                continue
            total += float(weights.sum())
            for name, start in current.items():
                if name in stack.summed:
                    sums[name] += stack.summed[name]
                elif name in sums:
                    _add_change(sums[name], stack.arrays[name], start, weights)
                else:
                    peak = stack.arrays[name][weights > 0].amax(0)
                    largest[name] = torch.maximum(largest.get(name, peak), peak)
        if not total:
            log.warning("No sampled client had anything to train on, so the model is unchanged.")
            return None
        return {
            name: sums[name].div_(total).add_(start) if name in sums else largest[name]
            for name, start in current.items()
        }


def summed_changes(stack: Replies, current: Tensors) -> Tensors:
    """Return a stack's part of the mean by sample count, as `Replies.summed` holds it."""
    return stack.summed or {
        name: _summed_change(stack.arrays[name], start, stack.examples)
        for name, start in current.items()
        if start.is_floating_point()
    }


def _add_change(total: Tensor, values: Tensor, start: Tensor, weights: Tensor) -> None:
    """One client's large array is added in chunks, so that it needs no copy."""
    is_plain = (
        values.shape == (1, *start.shape) and values.is_contiguous() and total.is_contiguous()
    )
    if start.numel() <= mapped.CHUNK or not is_plain:
        total += _summed_change(values, start, weights)
        return
    total, values, start = total.view(-1), values.view(1, -1), start.reshape(-1)
    for part in mapped.chunks(len(start)):
        total[part] += _summed_change(values[:, part], start[part], weights)


def _summed_change(values: Tensor, start: Tensor, weights: Tensor) -> Tensor:
    is_alike = (values.shape, values.dtype) == ((len(weights), *start.shape), start.dtype)
    if is_alike and values.is_contiguous() and (kernels := library_for(values)):
        given = values, start.contiguous(), weights.to(start).contiguous()
        sums = start.new_empty(start.shape)
        kernels.call("sum_changes", len(values), start.numel(), *given, sums)
        return sums
    changes = (values - start).reshape(len(values), -1)
    return torch.mv(changes.T, weights.to(start)).view(start.shape)
