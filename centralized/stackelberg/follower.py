"""The head's problem: f = mean loss(w^T phi(x), y) + ridge / 2 |w|^2, the bias included."""

import torch
from torch import Tensor
from torch.nn import functional as F

from centralized.arguments import require
from fedlab.config.schema import Positive
from fedlab.support.errors import InputError


def head_loss(outputs: Tensor, y: Tensor) -> Tensor:
    """Cross-entropy for whole numbers, and otherwise half the squared distance."""
    if y.is_floating_point():
        return (outputs - y.reshape(outputs.shape)).square().sum() / (2 * len(y))
    return F.cross_entropy(outputs, y.long())


def with_ones(features: Tensor) -> Tensor:
    return F.pad(features, (0, 1), value=1.0)


@torch.no_grad()
def best_response(
    features: Tensor, y: Tensor, ridge: float, *, bias: bool = False, classes: int | None = None
) -> Tensor:
    """The head that minimises f, as [outputs, features], with the bias as a last column.

    Real targets have a closed form. Whole numbers are classes, and are solved for by L-BFGS.
    """
    require(Positive, ridge=ridge)
    if (
        features.ndim != 2
        or y.ndim not in (1, 1 + y.is_floating_point())
        or len(y) != len(features)
        or not len(y)
    ):
        raise InputError(
            f"features should be samples by columns, with a target for each. The shapes are "
            f"{tuple(features.shape)} and {tuple(y.shape)}."
        )
    if not (features.isfinite().all() and y.isfinite().all()):
        raise InputError("The features or the targets hold NaN or infinity.")
    h = (with_ones(features) if bias else features).detach().double()
    if not y.is_floating_point():
        return _logistic(h, y, ridge, classes or int(y.max()) + 1).to(features.dtype)
    gram = h.T @ h / len(h) + ridge * torch.eye(h.shape[1]).to(h)
    return torch.linalg.solve(gram, h.T @ y.reshape(len(y), -1).to(h) / len(h)).T.to(features.dtype)


def _logistic(h: Tensor, y: Tensor, ridge: float, classes: int) -> Tensor:
    if not 0 <= y.min() <= y.max() < classes:
        raise InputError(f"Whole numbers are classes, from 0 to {classes - 1}. Or make y floats.")
    weights = h.new_zeros(classes, h.shape[1], requires_grad=True)
    solver = torch.optim.LBFGS(
        [weights],
        max_iter=2000,
        tolerance_grad=1e-10,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        solver.zero_grad()
        (value := head_loss(h @ weights.T, y) + ridge / 2 * weights.square().sum()).backward()
        return value

    solver.step(objective)
    return weights.detach()
