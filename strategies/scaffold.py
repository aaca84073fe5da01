"""SCAFFOLD's server: lines 16 and 17 of Algorithm 1 in Karimireddy et al. (2020).

Means are weighted by samples. So the paper's |S| / N becomes the sampled clients' share of all
samples, and c stays the mean of all clients' c_i whoever takes part.
"""

from collections.abc import Iterable

import torch

from fedlab import methods
from fedlab.methods import (
    Broadcast,
    Clients,
    InputError,
    Metrics,
    Positive,
    Replies,
    Setup,
    Tensors,
    only_sums,
    prefixed,
    require_layout,
)
from strategies.fedavg import FedAvg

__all__ = ["Scaffold"]


class Scaffold(FedAvg):
    class Options(methods.Options):
        server_lr: Positive = 1.0  # eta_g

    def __init__(self, setup: Setup) -> None:
        if pieces := setup.config.pieces:
            raise InputError(
                f"{pieces[0]} does not go with method=scaffold, whose control variate must stay "
                "the exact mean of the clients'."
            )
        super().__init__(setup)
        self.state = prefixed("control", _zeros(self.averaged.parameters))

    def broadcast(self, clients: Clients) -> Broadcast:
        return Broadcast(self.model | self.state)

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self.model | self.state)

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        x, c, eta_g = self.model, self.state, self.options.server_lr
        mean = self.average(replies, x | _zeros(c))  # of the y_i, and of the changes of the c_i
        share = self.total("num-examples") / self.setup.sizes["train"].sum()

        self.model = {name: mean[name] for name in x}  # buffers take the plain mean
        for name in self.averaged.trainable:
            self.model[name] = x[name].lerp(mean[name], eta_g)  # x <- x + eta_g (mean y_i - x)
        self.state = {name: c[name] + share * mean[name] for name in c}  # c <- c + |S|/N mean dc_i
        return {}


def _zeros(tensors: Tensors) -> Tensors:
    return {name: torch.zeros_like(value) for name, value in tensors.items()}
