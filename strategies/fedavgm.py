"""FedAvgM (Hsu et al., 2019):  v <- momentum v + (mean w_i - w);  w <- w + server_lr v."""

from collections.abc import Iterable

import torch

from fedlab.config.schema import BelowOne, Positive, Section
from fedlab.metrics import Metrics
from fedlab.payload import Replies
from fedlab.setup import Setup
from strategies.fedavg import FedAvg

__all__ = ["FedAvgM"]


class FedAvgM(FedAvg):
    class Options(Section):
        server_lr: Positive = 1.0
        momentum: BelowOne = 0.9

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.state = {name: torch.zeros_like(self.model[name]) for name in self.averaged.trainable}

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        new, options = dict(self.average(replies, self.model)), self.options
        for name, velocity in self.state.items():  # buffers keep the plain mean
            velocity.mul_(options.momentum).add_(new[name] - self.model[name])
            new[name] = self.model[name] + options.server_lr * velocity
        self.model = new
        return {}
