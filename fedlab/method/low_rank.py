"""Matrices that travel as truncated SVDs, each at a rank of its own."""

import torch
from torch import Tensor

from fedlab.core.payload import Ragged
from fedlab.core.screening import Refused

__all__ = ["pack", "screen", "unpack"]


def pack(matrices: Tensor, energy: float) -> Ragged:
    """Keep the least rank whose squared singular values reach the share `energy` of all.

    Each direction costs m + n numbers. A matrix goes whole if that costs no more, or if it holds
    a NaN, which must reach the server.
    """
    (_, m, n), is_finite = matrices.shape, matrices.isfinite().all((1, 2))
    u, s, vt = torch.linalg.svd(matrices.where(is_finite[:, None, None], 0), full_matrices=False)
    tails = s.square().flip(1).cumsum(1).flip(1)
    counts = (tails > (1 - energy) * tails[:, :1]).sum(1) * (m + n)
    is_whole = (counts >= m * n) | ~is_finite
    directions = torch.cat([u.mT * s[..., None], vt], 2).flatten(1)[:, : m * n]
    numbers = torch.where(is_whole[:, None], matrices.flatten(1), directions)
    places = torch.arange(m * n, device=counts.device)
    return Ragged.where(is_whole[:, None] | (places < counts[:, None]), numbers)


def unpack(packed: Ragged, like: Tensor) -> Tensor:
    """Return the stacked matrices, each of the shape of `like`."""
    (m, n), numbers = like.shape, packed.padded()[1]
    numbers = torch.nn.functional.pad(numbers, (0, min(m, n) * (m + n) - numbers.shape[1]))
    left, right = numbers.view(len(numbers), -1, m + n).split([m, n], 2)
    is_whole = (packed.counts == m * n)[:, None, None]
    return torch.where(is_whole, numbers[:, : m * n].view(-1, m, n), left.mT @ right)


def screen(packed: Ragged, like: Tensor) -> None:
    counts, whole = packed.counts, like.numel()
    if ((counts != whole) & ((counts > whole) | (counts % sum(like.shape) > 0))).any():
        raise Refused("a packed matrix has an impossible length")
