"""The actor and the critic."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Normal

_FIRST_LOG_SIGMA = -0.7


def dense(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    widths, layers = [inputs, *hidden], list[nn.Module]()
    for before, after in zip(widths, hidden):
        layers += [nn.Linear(before, after), nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], outputs))


class Actor(nn.Module):
    """u ~ N(mu(s), sigma), and the action is tanh(u). Ratios and divergences are those of u,
    because the squashing cancels in them.
    """

    def __init__(self, observations: int, hidden: Sequence[int], actions: int) -> None:
        super().__init__()
        self.mean = dense(observations, hidden, actions)
        self.log_sigma = nn.Parameter(torch.full((actions,), _FIRST_LOG_SIGMA))

    def forward(self, observations: Tensor) -> Normal:
        return Normal(self.mean(observations), self.log_sigma.exp(), validate_args=False)
