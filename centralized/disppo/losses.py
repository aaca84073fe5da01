"""What the critic and the policy minimise. Each is a mean over the tokens that it is given."""

import torch
from torch import Tensor

from centralized.arguments import require
from centralized.disppo.config import Algorithm
from centralized.disppo.returns import levels
from fedlab.config.schema import NonNegative
from fedlab.support.errors import InputError

_DEFAULTS = Algorithm()


def quantile_huber_loss(
    quantiles: Tensor, targets: Tensor, kappa: float = _DEFAULTS.kappa
) -> Tensor:
    """Return the mean of |tau_i - 1[u < 0]| H(u) / kappa, where u = target_j - quantile_i.

    `quantiles` is [..., N] and `targets` is [..., M]. H is Huber's function; at kappa = 0, H(u) /
    kappa is |u|.
    """
    require(NonNegative, kappa=kappa)
    if quantiles.shape[:-1] != targets.shape[:-1]:
        raise InputError("quantiles and targets should differ in their last axis alone.")
    errors = targets.detach()[..., None, :] - quantiles[..., None]
    tau = levels(quantiles.shape[-1], quantiles)[:, None]
    sizes = torch.nn.functional.smooth_l1_loss(
        errors, errors.new_zeros(()).expand_as(errors), reduction="none", beta=kappa
    )
    return (torch.where(errors < 0, 1 - tau, tau) * sizes).mean()


def squared_loss(values: Tensor, targets: Tensor) -> Tensor:
    return (values - targets.detach()).square().mean() / 2


def clipped_loss(
    log_probs: Tensor, old: Tensor, advantages: Tensor, clip: float
) -> tuple[Tensor, Tensor]:
    """Return -mean min(w A, clip(w) A) with w = pi / pi_old, and the share of clipped tokens."""
    ratios = (log_probs - old).exp()
    free, held = ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages
    return -torch.minimum(free, held).mean(), (held < free).float().mean()
