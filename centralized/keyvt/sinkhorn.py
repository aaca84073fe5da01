"""Entropic optimal transport between two uniform masses."""

import math

import torch
from torch import Tensor

_SCALINGS = 10  # between two steps in the log domain
_LARGEST_SCALE = 1e8
_RIDGE = 1e-4


def sinkhorn(cost: Tensor, epsilon: float, iterations: int, tolerance: float = 1e-4) -> Tensor:
    """The plan, once the rows' sums are off by `tolerance` in all. The columns' are exact."""
    return from_potential(cost, epsilon, iterations, cost.new_zeros(cost.shape[1]), tolerance)[0]


def from_potential(
    cost: Tensor, epsilon: float, iterations: int, g: Tensor, tolerance: float = 1e-4
) -> tuple[Tensor, Tensor]:
    """Return the plan and the columns' potential, which is a good start `g` for a similar cost.

    Most steps are two products with a vector. Their scales are folded into the potentials before
    they can overflow, so any epsilon will do.
    """
    (n, m), logs, done = cost.shape, cost / -epsilon, 0
    while True:
        f = -math.log(n) - (logs + g).logsumexp(1)
        g = -math.log(m) - (logs + f[:, None]).logsumexp(0)
        kernel = (logs + f[:, None] + g).clamp_min(-60).exp()  # denormal numbers are slow
        u, v = torch.ones_like(f), torch.ones_like(g)
        for _ in range(_SCALINGS):
            done, rows = done + 1, kernel @ v
            if done >= iterations or (u * rows - 1 / n).abs().sum() <= tolerance:
                return u[:, None] * kernel * v, g + v.log()
            if max(u.max(), v.max()) > _LARGEST_SCALE:
                break
            u = 1 / (n * rows)
            v = 1 / (m * (u @ kernel))
        g = g + v.log()


def cost_gradient(plan: Tensor, cost: Tensor, epsilon: float) -> Tensor:
    """Return d<P, C>/dC, where the plan P moves with the cost C (Luise et al., 2018).

    It is P (1 + (a_i + b_j - C_ij) / epsilon), with the a_i + b_j that best fit C under weights P.
    """
    given_row, columns = plan / plan.sum(1, keepdim=True), plan.sum(0)
    centred = cost - (given_row * cost).sum(1, keepdim=True)
    # A constant can pass from a to b, so the system is singular without the ridge.
    system = (columns * (1 + _RIDGE)).diag() - plan.T @ given_row
    b = torch.linalg.solve(system, (plan * centred).sum(0))
    return plan * (1 + (b - (given_row @ b)[:, None] - centred) / epsilon)
