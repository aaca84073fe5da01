"""Server optimizers (Reddi et al., 2021): how the server moves towards the clients' mean.

As in optax, an optimizer is a chain of small transforms. The first gets the change d from the
server's weights to the mean, and the result of the last is added to the weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fedlab.core.payload import Tensors
from fedlab.support.errors import InputError


class ServerTransform(ABC):
    slots: ClassVar[tuple[str, ...]] = ()  # the prefixes of the state that it keeps for a weight

    @abstractmethod
    def __call__(self, d: Tensor, *state: Tensor) -> Tensor:
        """Return the transformed change, and update the weight's `state` in place."""


@dataclass(frozen=True)
class Scale(ServerTransform):
    """Returns lr d."""

    lr: float

    def __call__(self, d: Tensor, *state: Tensor) -> Tensor:
        return self.lr * d


@dataclass(frozen=True)
class Momentum(ServerTransform):
    """Sets v <- beta v + d, and returns v."""

    beta: float
    slots = ("",)

    def __call__(self, d: Tensor, *state: Tensor) -> Tensor:
        return state[0].mul_(self.beta).add_(d)


@dataclass(frozen=True)
class Adam(ServerTransform):
    """Sets m <- beta1 m + (1 - beta1) d and v <- beta2 v + (1 - beta2) d^2, and returns
    m / (sqrt v + tau). As in the paper, there is no correction of their bias.
    """

    beta1: float
    beta2: float
    tau: float
    slots = ("m/", "v/")

    def __call__(self, d: Tensor, *state: Tensor) -> Tensor:
        m, v = state
        m.lerp_(d, 1 - self.beta1)
        v.add_(self._towards(v, d.square()), alpha=1 - self.beta2)
        return m / (v.sqrt() + self.tau)

    def _towards(self, v: Tensor, squares: Tensor) -> Tensor:
        return squares - v


class Yogi(Adam):
    """Adam with v <- v - (1 - beta2) d^2 sign(v - d^2)."""

    def _towards(self, v: Tensor, squares: Tensor) -> Tensor:
        return squares * (squares - v).sign()


class ServerOptimizer:
    """Applies `transforms` to the weights called `names`. The others take the mean."""

    def __init__(self, names: Iterable[str], *transforms: ServerTransform) -> None:
        self._names, self._transforms = list(names), transforms
        self._slots = [slot for each in transforms for slot in each.slots]
        if len(set(self._slots)) < len(self._slots):
            raise InputError(
                "A server optimizer takes one Momentum, and one Adam or Yogi, at most."
            )

    def initial_state(self, weights: Tensors) -> Tensors:
        names = [name for name in self._names if name in weights]
        return {s + name: torch.zeros_like(weights[name]) for s in self._slots for name in names}

    def step(self, weights: Tensors, mean: Tensors, state: Tensors) -> Tensors:
        """Return the new weights, and update `state` in place."""
        new = {name: mean[name] for name in weights}
        for name in weights.keys() & self._names:
            change = mean[name] - weights[name]
            for transform in self._transforms:
                change = transform(change, *(state[slot + name] for slot in transform.slots))
            new[name] = weights[name] + change
        return new
