"""Lambda-returns, as numbers and as distributions.

`rewards` and `mask` are [sequences, tokens], padded on the right. Entry t of the values or the
quantiles belongs to the state before token t. After the last token the return is 0.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from centralized.arguments import require
from centralized.disppo.config import Algorithm, Lambda, Target
from fedlab.config.schema import Count, Share
from fedlab.support.errors import InputError

_DEFAULTS = Algorithm()


def levels(count: int, like: Tensor) -> Tensor:
    """tau_i = (i - 1/2) / N."""
    return (torch.arange(count, dtype=like.dtype, device=like.device) + 0.5) / count


def gae(
    rewards: Tensor,
    values: Tensor,
    mask: Tensor,
    *,
    gamma: float = _DEFAULTS.gamma,
    lam: float = _DEFAULTS.lam,
) -> Tensor:
    """A_t = sum_l (gamma lam)^l delta_(t+l), where delta_t = r_t + gamma V_(t+1) - V_t."""
    rewards, values = _checked(rewards, values[..., None], mask, gamma, lam)
    advantages = rewards + (gamma * _following(values) - values)[..., 0]
    for t in reversed(range(rewards.shape[1] - 1)):
        advantages[:, t] += gamma * lam * advantages[:, t + 1]
    return advantages


def lambda_targets(
    rewards: Tensor,
    quantiles: Tensor,
    mask: Tensor,
    *,
    gamma: float = _DEFAULTS.gamma,
    lam: float = _DEFAULTS.lam,
    target: Target = _DEFAULTS.target,
    draws: Tensor | None = None,
) -> Tensor:
    """Return N targets for each token, shaped like `quantiles` and without a gradient.

    sample:   Z_t^j = r_t + gamma Z_(t+1)^j with chance lam, else r_t + gamma theta_k(s_(t+1))
    average:  Z_t^j = r_t + gamma (lam Z_(t+1)^j + (1 - lam) theta_j(s_(t+1))), theta sorted

    `draws` are uniform on [0, 1), as [sequences, tokens, 2, N]. The first of a pair decides whether
    to go on, and the second picks k. By default they come from torch's generator.
    """
    require(Target, target=target)
    rewards, quantiles = _checked(rewards, quantiles, mask, gamma, lam)
    following, count = _following(quantiles), quantiles.shape[-1]
    if target == "average":
        onward, following = torch.full_like(following, lam), following.sort().values
    else:
        shape = (*mask.shape, 2, count)
        draws = torch.rand(shape, device=mask.device) if draws is None else draws
        if draws.shape != shape:
            raise InputError(f"draws should have the shape {shape}, not {tuple(draws.shape)}.")
        onward = (draws[:, :, 0] < lam).to(following.dtype)
        following = following.gather(-1, (count * draws[:, :, 1]).long().clamp_max(count - 1))
    targets = rewards[..., None] + gamma * (1 - onward) * following
    for t in reversed(range(rewards.shape[1] - 1)):
        targets[:, t] += gamma * onward[:, t] * targets[:, t + 1]
    return targets


def project_quantiles(atoms: Tensor, count: int, weights: Tensor | None = None) -> Tensor:
    """For each level tau_i, the least atom x with F(x) >= tau_i. Atoms lie along the last axis,
    and their `weights`, by default equal, need not sum to 1.
    """
    require(Count, count=count)
    weights = torch.ones_like(atoms) if weights is None else weights.expand_as(atoms)
    if not ((weights >= 0).all() and (weights.sum(-1) > 0).all() and weights.isfinite().all()):
        raise InputError("A distribution needs an atom with weight, and no weight below 0.")
    atoms, order = atoms.sort()
    mass = weights.double().gather(-1, order).cumsum(-1)
    # Where F reaches a level exactly, rounding must not leave it short.
    wanted = levels(count, mass) * mass[..., -1:] * (1 - 1e-12)
    return atoms.gather(-1, torch.searchsorted(mass.contiguous(), wanted))


def _checked(
    rewards: Tensor, predictions: Tensor, mask: Tensor, gamma: float, lam: float
) -> tuple[Tensor, Tensor]:
    """Validate the inputs, and return the rewards and predictions with 0 at the padding."""
    require(Share, gamma=gamma)
    require(Lambda, lam=lam)
    if not (mask.ndim == 2 and rewards.shape == mask.shape == predictions.shape[:-1]):
        raise InputError(
            "rewards, values and mask should be [sequences, tokens], and quantiles "
            "[sequences, tokens, N]."
        )
    real = mask.bool()
    if (real[:, 1:] & ~real[:, :-1]).any():
        raise InputError("mask should cover the completions alone, with padding on the right.")
    return rewards.detach().where(real, 0), predictions.detach().where(real[..., None], 0)


def _following(predictions: Tensor) -> Tensor:
    return pad(predictions[:, 1:], (0, 0, 0, 1))
