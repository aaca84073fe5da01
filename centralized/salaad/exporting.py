"""From the decompositions of a model's matrices to a model that holds only those."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from centralized.salaad import surgery
from centralized.salaad.admm import Decomposition, effective_rank
from centralized.salaad.layers import SparseLowRankLinear

TOLERANCE = 0.4


@torch.no_grad()
def exported(
    model: nn.Module,
    layers: Mapping[str, Any],
    parts: Mapping[str, Decomposition],
    tolerance: float,
) -> tuple[nn.Module, list[str]]:
    """Return the copy, and the matrices that were refitted since L + S was too far from them."""
    firsts = surgery.first_users({name: layer.weight for name, layer in layers.items()})
    far = [name for name, part in parts.items() if part.residual(layers[name].weight) > tolerance]
    pairs = {name: (part.low_rank, part.sparse) for name, part in parts.items()}
    pairs |= {name: parts[name].refitted(layers[name].weight) for name in far}
    new = {}
    for name, layer in layers.items():
        low_rank, sparse = (surgery.matrix_of(layer, m) for m in pairs[firsts[name]])
        left, values, right = torch.linalg.svd(low_rank, full_matrices=False)
        roots = values[: (rank := effective_rank(values))].sqrt()
        pieces = left[:, :rank] * roots, roots[:, None] * right[:rank], sparse
        left, right, sparse = (piece.to(layer.weight.dtype) for piece in pieces)
        new[name] = SparseLowRankLinear.of(left, right, sparse, layer.bias)
    surgery.share_matrices(new, firsts)
    return surgery.copy_with(model, new), far
