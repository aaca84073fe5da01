"""The loss through which a window is reused. With g = dJ/du from one backward pass:

u'   = mu + sigma stopgrad((u - mu) / sigma)      equal to u, but it moves with the policy
loss = -sum w <g, u'> + c_kl KL(old || new) - c_ent entropy

The weight w is the ratio of the new density to the old, and 0 outside [1 - c_low, 1 + c_high].
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Normal, kl_divergence


def action_gradients(objective: Tensor, draws: Sequence[Tensor]) -> Tensor:
    """dJ/du for each step's draws, through all later states and decisions."""
    return torch.stack(torch.autograd.grad(objective, list(draws), materialize_grads=True))


def rpo_loss(
    new: Normal,
    old: Normal,
    draws: Tensor,
    gradients: Tensor,
    *,
    clip_low: float = 0.8,
    clip_high: float = 1.0,
    kl_coef: float = 0.25,
    ent_coef: float = 0.0,
    importance: bool = True,
) -> Tensor:
    """The last axis is the action's. `gradients` hold the discount and the mean over samples
    already. Without `importance` every weight is 1, which is naive reuse.
    """
    with torch.no_grad():
        noise = (draws - new.loc) / new.scale
        ratio = (new.log_prob(draws) - old.log_prob(draws)).sum(-1).exp()
        weights = torch.where((ratio >= 1 - clip_low) & (ratio <= 1 + clip_high), ratio, 0)
    gains = (gradients.detach() * (new.loc + new.scale * noise)).sum(-1)
    loss = -(weights * gains if importance else gains).sum()
    return loss + kl_coef * divergence(old, new) - ent_coef * new.entropy().sum(-1).mean()


def divergence(old: Normal, new: Normal) -> Tensor:
    fixed = Normal(old.loc.detach(), old.scale.detach(), validate_args=False)
    return kl_divergence(fixed, new).sum(-1).mean()
