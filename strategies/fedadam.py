"""FedAdam (Reddi et al., 2021), without bias correction as there.

With d = mean w_i - w:
    m <- beta1 m + (1 - beta1) d;    v <- beta2 v + (1 - beta2) d^2
    w <- w + server_lr m / (sqrt v + tau)
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from fedlab.config.schema import BelowOne, Positive, Section
from fedlab.metrics import Metrics
from fedlab.payload import Replies
from fedlab.setup import Setup
from strategies.fedavg import FedAvg

__all__ = ["FedAdam"]


class FedAdam(FedAvg):
    class Options(Section):
        server_lr: Positive = 0.01
        beta1: BelowOne = 0.9
        beta2: BelowOne = 0.99
        tau: Positive = 1e-3

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.state = {
            f"{moment}/{name}": torch.zeros_like(self.model[name])
            for moment in ("m", "v")
            for name in self.averaged.trainable
        }

    def towards(self, v: Tensor, squares: Tensor) -> Tensor:
        """The way that v moves."""
        return squares - v

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        new, options = dict(self.average(replies, self.model)), self.options
        for name in self.averaged.trainable:  # buffers keep the plain mean
            d, m, v = new[name] - self.model[name], self.state[f"m/{name}"], self.state[f"v/{name}"]
            m.lerp_(d, 1 - options.beta1)
            v.add_(self.towards(v, d.square()), alpha=1 - options.beta2)
            new[name] = self.model[name] + options.server_lr * m / (v.sqrt() + options.tau)
        self.model = new
        return {}
