"""Checks that frozen weights are the same: within a process, and on another day or machine."""

from collections.abc import Sequence

import numpy as np
import torch

from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream

_BLOCK = 65_521  # numbers after which the random directions repeat
_ROUNDING = 1e-5  # of a tensor's norm; another processor draws the same weights to about 1e-7


def checksum(tensors: Tensors) -> int:
    """Add up the bits as whole numbers, which is exact in any order and as quick as a read."""
    flat = (value.reshape(-1) for value in tensors.values())
    words = (each.view(torch.int32) if each.is_floating_point() else each.int() for each in flat)
    return int(sum(each.sum(dtype=torch.int32).long() for each in words))


def sketch(tensors: Tensors) -> list[float]:
    """Return four sums, which move by about the relative change of any one of the tensors.

    Three project each tensor on a random direction, and the last adds up the logs of the norms.
    """
    sums = torch.zeros(4, dtype=torch.float64)
    directions = Stream.of(0).normal((_BLOCK, 3), sums)[0]
    for tensor in tensors.values():
        projections, squares = torch.zeros_like(sums[:3]), 0.0
        for block in tensor.detach().flatten().split(_BLOCK):
            values = block.cpu().double().nan_to_num(0, 1, -1)
            projections += values @ directions[: len(values)]
            squares += float(values @ values)
        if squares:
            sums[:3] += projections / squares**0.5
            sums[3] += np.log(squares) / 2
    return sums.tolist() if tensors else []


def are_alike(first: Sequence[float], second: Sequence[float]) -> bool:
    """Return whether two sketches differ by no more than rounding."""
    return len(first) == len(second) and bool(np.allclose(first, second, rtol=0, atol=_ROUNDING))
