"""One matrix's part in  min loss(X) + alpha |L|_* + beta |S|_1  subject to  X = L + S.

In scaled form, with U = Y / rho, a = alpha / rho and b = beta / rho.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from centralized.salaad.budget import largest

_ENERGY = 0.999


def effective_rank(singular_values: Tensor) -> int:
    """The fewest of them, in falling order, that hold 99.9% of their squared sum."""
    energy = singular_values.cpu().double().square().cumsum(0)
    return int((energy < _ENERGY * energy[-1]).sum()) + 1 if len(energy) and energy[-1] else 0


def working_copy(weight: Tensor) -> Tensor:
    return weight.detach().to(torch.promote_types(weight.dtype, torch.float32))


def _next_after(values: Tensor, count: int) -> float:
    """Return the largest value but for `count` of them."""
    place = values.numel() - count
    return float(values.flatten().kthvalue(place).values) if place > 0 else 0.0


@dataclass
class Decomposition:
    low_rank: Tensor
    sparse: Tensor
    dual: Tensor
    rank: int
    a: float = 0.0
    b: float = 0.0

    @classmethod
    def start(cls, weight: Tensor, rank_share: float) -> Self:
        left, values, right = torch.linalg.svd(x := working_copy(weight), full_matrices=False)
        values[round(rank_share * len(values)) :] = 0
        return cls(
            left * values @ right, torch.zeros_like(x), torch.zeros_like(x), effective_rank(values)
        )

    @property
    def rank_share(self) -> float:
        return self.rank / min(self.sparse.shape)

    @property
    def density(self) -> float:
        return int(self.sparse.count_nonzero()) / self.sparse.numel()

    def pull(self, weight: Tensor) -> Tensor:
        """The gradient of |X - L - S + U|^2 / 2."""
        return (self.dual + weight).sub_(self.low_rank).sub_(self.sparse)

    def sweep(self, weight: Tensor, targets: tuple[float, float] | None = None) -> None:
        """`targets` are a rank's share and a density. They set the thresholds that meet them at
        once, for where sweeps are too few to steer.
        """
        shifted = working_copy(weight) + self.dual
        left, values, right = torch.linalg.svd(shifted - self.sparse, full_matrices=False)
        # While both thresholds are 0, S would otherwise fill with the SVD's rounding.
        rounding = 0 if targets else 16 * torch.finfo(values.dtype).eps * float(values[0])
        if targets:
            self.a = _next_after(values, round(targets[0] * len(values)))
        values = (values - self.a).clamp(min=0)
        self.low_rank, self.rank = left * values @ right, effective_rank(values)
        rest = shifted - self.low_rank
        if targets:
            self.b = _next_after(rest.abs(), int(targets[1] * rest.numel()))
        self.sparse = F.softshrink(rest, max(self.b, rounding))
        self.dual = rest - self.sparse

    def residual(self, weight: Tensor) -> float:
        """Return |X - L - S| / |X|."""
        x = working_copy(weight)
        return float((x - self.low_rank - self.sparse).norm() / x.norm().clamp(min=1e-30))

    def refitted(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return an L and an S that sum to `weight`. S keeps its size, and L takes all the rest."""
        left, values, right = torch.linalg.svd(x := working_copy(weight), full_matrices=False)
        values[self.rank :] = 0
        sparse = largest(x - left * values @ right, int(self.sparse.count_nonzero()))
        return x - sparse, sparse

    def steer(self, targets: tuple[float, float], gains: tuple[float, float]) -> None:
        """An integral controller of the rank's share and the density."""
        self.a = max(0.0, self.a + gains[0] * (self.rank_share - targets[0]))
        self.b = max(0.0, self.b + gains[1] * (self.density - targets[1]))
