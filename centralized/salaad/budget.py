"""Cuts a model of sparse plus low-rank layers down to a number of bytes.

Every layer loses the same share of its rank, and the same share of its sparse entries.
"""

import math
from bisect import bisect_left
from typing import Annotated

import torch
from pydantic import Field
from torch import nn

from centralized.arguments import require
from centralized.salaad import surgery
from centralized.salaad.layers import MergedLinear, SparseLowRankLinear
from fedlab.config.schema import Positive
from fedlab.support import units
from fedlab.support.errors import InputError

Kappa = Annotated[float, Field(ge=0, le=1)]


def model_bytes(model: nn.Module) -> int:
    """Return the bytes of a model's `state_dict`, with sparse indices and tied weights once."""
    tensors = {id(t): t for t in model.state_dict(keep_vars=True).values() if torch.is_tensor(t)}
    return sum(tensor.nbytes for tensor in tensors.values())


class Costs:
    """A layer's bytes."""

    def __init__(self, layer: SparseLowRankLinear) -> None:
        number = layer.values.element_size()
        self.per_rank = number * (layer.in_features + layer.out_features)
        self.per_entry, self.fixed = number + layer.columns.element_size(), layer.row_counts.nbytes
        self.dense = number * layer.in_features * layer.out_features

    def factored(self, rank: int, entries: int) -> int:
        return self.fixed + rank * self.per_rank + entries * self.per_entry


@torch.no_grad()
def shrink(model: nn.Module, budget: float, kappa: float | None = None) -> nn.Module:
    """Return a copy of an exported model that fits `budget`.

    `budget` is a number of bytes, or if it is at most 1, a share of the dense model's size. `kappa`
    is the share of the cut that the low-rank parts bear, by default their share of the bytes. If
    one part runs out, the other bears the rest.
    """
    require(Positive, budget=budget)
    require(Kappa | None, kappa=kappa)
    layers = {n: m for n, m in model.named_modules() if isinstance(m, SparseLowRankLinear)}
    if not layers:
        raise InputError("The model has no SparseLowRankLinear. Start from SALAAD.export().")
    firsts = surgery.first_users({name: layer.values for name, layer in layers.items()})
    costs = {name: Costs(layers[name]) for name in dict.fromkeys(firsts.values())}
    whole = {name: (layers[name].rank, len(layers[name].values)) for name in costs}
    rest = model_bytes(model) - sum(costs[name].factored(*sizes) for name, sizes in whole.items())
    limit = budget * (rest + sum(each.dense for each in costs.values())) if budget <= 1 else budget
    low_rank = sum(rank * costs[name].per_rank for name, (rank, _) in whole.items())
    sparse = sum(entries * costs[name].per_entry for name, (_, entries) in whole.items())
    share = low_rank / max(low_rank + sparse, 1) if kappa is None else kappa

    def kept(cut: int) -> dict[str, tuple[int, int]]:
        from_low_rank = min(low_rank, max(share * cut, cut - sparse))
        ranks = 1 - from_low_rank / max(low_rank, 1)
        entries = 1 - (cut - from_low_rank) / max(sparse, 1)
        return {n: (round(ranks * r), math.floor(entries * e)) for n, (r, e) in whole.items()}

    def size(cut: int) -> int:
        return rest + sum(
            min(costs[n].factored(*each), costs[n].dense) for n, each in kept(cut).items()
        )

    if (least := size(low_rank + sparse)) > limit:
        raise InputError(
            f"The budget is {units.size(limit)}, and the model takes {least:,} bytes with nothing "
            "left of those layers. Raise it, or give SALAAD more of the modules."
        )
    sizes = kept(bisect_left(range(low_rank + sparse), True, key=lambda cut: size(cut) <= limit))
    smaller = {name: _cut(layer, *sizes[firsts[name]]) for name, layer in layers.items()}
    surgery.share_matrices(smaller, firsts)
    return surgery.copy_with(model, smaller)


def _cut(layer: SparseLowRankLinear, rank: int, entries: int) -> nn.Module:
    sparse, costs = largest(layer.sparse(), entries), Costs(layer)
    left, right = layer.left[:, :rank], layer.right[:rank]
    if costs.factored(rank, entries) > costs.dense:
        return MergedLinear(sparse.addmm(left, right), layer.bias)
    return SparseLowRankLinear.of(left, right, sparse, layer.bias)


def largest(matrix: torch.Tensor, count: int) -> torch.Tensor:
    """Keep the `count` entries of largest magnitude, and set the others to zero."""
    flat = matrix.flatten()
    places = flat.abs().topk(count, sorted=False).indices
    return torch.zeros_like(flat).index_put_((places,), flat[places]).view(matrix.shape)
