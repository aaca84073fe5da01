"""Entropic optimal transport between two uniform masses."""

import math

import torch
from torch import Tensor

_SCALINGS = 10  # between two steps in the log domain
_LARGEST_SCALE = 1e8


def sinkhorn(cost: Tensor, epsilon: float, iterations: int, tolerance: float = 1e-4) -> Tensor:
    """The plan, once the rows' sums are off by `tolerance` in all. The columns' are exact.

    Most steps are two products with a vector. Their scales are folded into the potentials before
    they can overflow, so any epsilon will do. Gradients flow through all steps.
    """
    (n, m), logs = cost.shape, cost / -epsilon
    g, done = cost.new_zeros(m), 0
    while True:
        f = -math.log(n) - (logs + g).logsumexp(1)
        g = -math.log(m) - (logs + f[:, None]).logsumexp(0)
        kernel = (logs + f[:, None] + g).clamp_min(-60).exp()  # denormal numbers are slow
        u, v = torch.ones_like(f), torch.ones_like(g)
        for _ in range(_SCALINGS):
            done, rows = done + 1, kernel @ v
            if done >= iterations or (u * rows - 1 / n).abs().sum() <= tolerance:
                return u[:, None] * kernel * v
            if max(u.max(), v.max()) > _LARGEST_SCALE:
                break
            u = 1 / (n * rows)
            v = 1 / (m * (u @ kernel))
        g = g + v.log()
