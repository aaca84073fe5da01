"""The sum of the units' gradients, each shortened to one norm. A unit is a row, or a patient."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fedlab.core.payload import Clients, on_device, per_client
from fedlab.core.randomness import Stream
from fedlab.stacking.chain import ChainNetwork
from fedlab.stacking.model import Model
from fedlab.support.cancellation import stop_if_cancelled
from fedlab.training.cohort import Batch
from fedlab.training.gradients import Gradient, Gradients, gradients_of
from fedlab.training.objective import Objective

_AT_ONCE = 1 << 23  # numbers, in the gradients of single units
_WIDEST = 1024  # rows of a batch, whose products with each other are held


@dataclass(frozen=True)
class UnitBatch(Batch):
    """A unit's rows are adjacent, and their `shares` add up to 1."""

    units: Clients | None = None  # [clients, samples]: each row's unit, and -1 for padding


def clipped_sum(
    objective: Objective, model: Model, batch: UnitBatch, bound: float, scales: Tensor
) -> Gradients:
    """Return each client's sum, times its number in `scales`. No transform is applied."""
    is_dense = isinstance(model.network, ChainNetwork) and model.network.is_dense
    # Under the tasks' plain losses, a row's gradient depends on its share and on no other row.
    if is_dense and objective.shortcut and not objective.term:
        found = _of_dense_layers(objective, model, batch, bound, scales)
        if found is not None:
            return found
    sums = {name: torch.zeros_like(weight) for name, weight in model.parameters.items()}
    for client in range(len(batch)):
        _add_units(replace(objective, transforms=()), model, batch, client, bound, sums)
    return {name: Gradient([each.mul_(per_client(scales, each))]) for name, each in sums.items()}


def _factors(squares: Tensor, bound: float) -> Tensor:
    """A unit whose gradient is not finite adds nothing, or it would show in the sum."""
    return (bound / (squares.clamp(min=0).sqrt() + 1e-6)).clamp(max=1).nan_to_num(0)


def _of_dense_layers(
    objective: Objective, model: Model, batch: UnitBatch, bound: float, scales: Tensor
) -> Gradients | None:
    """A row's gradient in a layer is d a', and two rows' have the product (d . d')(a . a' + 1).

    So no unit's gradient is ever formed. None means that some weight is not of such a layer.
    """
    assert batch.units is not None
    has_groups = bool(
        ((batch.units[:, 1:] == batch.units[:, :-1]) & (batch.units[:, 1:] >= 0)).any()
    )
    if has_groups and batch.units.shape[1] > _WIDEST:
        return None
    gradients = gradients_of(objective.loss, model, batch)[1]
    layers = [each.products[0] for each in gradients.values() if len(each.products) == 1]
    names = [name for _, call in layers for name in (call.weight, call.bias) if name]
    if sorted(names) != sorted(model.parameters) or any(
        gradients[c.weight].tensors for _, c in layers
    ):
        return None
    if has_groups:
        units = on_device(batch.units, batch.x.device)
        pairs = sum((d @ d.mT) * (c.input @ c.input.mT + bool(c.bias)) for d, c in layers)
        same = units[:, :, None] == units[:, None]
        by_row = torch.where(same, pairs, 0).sum(2)
        squares = torch.where(same, by_row[:, None], 0).sum(2)
    else:
        terms = (d.square().sum(2) * (c.input.square().sum(2) + bool(c.bias)) for d, c in layers)
        squares = torch.stack(list(terms)).sum(0)
    factors = (_factors(squares, bound) * scales[:, None])[..., None]
    is_finite, found = bool(squares.sum().isfinite()), Gradients()
    for slopes, call in layers:
        slopes = slopes * factors
        if not is_finite:
            slopes, call = slopes.nan_to_num(0), call._replace(input=call.input.nan_to_num(0, 0, 0))
        found[call.weight] = Gradient([], [(slopes, call)])
        if call.bias:
            found[call.bias] = Gradient([slopes.sum(1)])
    return found


def _add_units(
    objective: Objective,
    model: Model,
    batch: UnitBatch,
    client: int,
    bound: float,
    sums: dict[str, Tensor],
) -> None:
    """Each unit passes as a client of its own, so no loss or layer can mix two of them."""
    assert batch.units is not None
    units, device = batch.units[client], batch.x.device
    _, starts, lengths = np.unique(units[units >= 0], return_index=True, return_counts=True)
    size = sum(each[0].numel() for each in sums.values())
    at_once = max(1, _AT_ONCE // size) if model.network.stacks else 1
    keys = batch.rng[client : client + 1].child("units").bits(len(starts))[0]
    for first in range(0, len(starts), at_once):
        stop_if_cancelled()
        these = slice(first, first + at_once)
        real = np.arange(lengths[these].max()) < (counts := lengths[these])[:, None]
        rows = on_device(starts[these, None] + real * np.arange(real.shape[1]), device)
        shares = on_device(real / counts[:, None], device).to(batch.shares)
        weights = batch.class_weights
        own = Batch(
            *(batch.x[client][rows], batch.y[client][rows], shares, on_device(counts, device)),
            Stream(keys[these]),
            None if weights is None else weights[client].expand(len(counts), -1),
            *(counts, batch.round),
        )
        copies = {n: w[client].expand(len(counts), *w.shape[1:]) for n, w in model.weights.items()}
        view = own.view_of(replace(model, weights=copies), training=True)
        if not (gradients := objective.dense(view, own)[1]):
            continue
        flat = {name: each.reshape(len(counts), -1) for name, each in gradients.items()}
        squares = torch.stack([each.norm(dim=1) for each in flat.values()]).square().sum(0)
        factors, is_finite = _factors(squares, bound), bool(squares.sum().isfinite())
        for name, each in flat.items():
            total = factors @ (each if is_finite else each.nan_to_num(0, 0, 0))
            sums[name][client] += total.view(sums[name].shape[1:])
