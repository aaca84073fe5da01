"""FedDyn's server (Acar et al., 2021).

    h <- h - alpha sum_i p_i (v_i - w),    w <- mean v_i - h / alpha

p_i is client i's share of all clients' samples, so h stays the mean of all their g_i. The paper has
equal shares.
"""

from collections.abc import Iterable

import torch

from fedlab import methods
from fedlab.methods import Metrics, Positive, Replies, Setup, only_sums
from strategies.fedavg import FedAvg

__all__ = ["FedDyn"]


class FedDyn(FedAvg):
    averages = False  # a piece would part h from the mean of the g_i

    class Options(methods.Options):
        alpha: Positive = 0.01

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.state = {name: torch.zeros_like(w) for name, w in self.averaged.parameters.items()}

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        w, h, alpha = self.model, self.state, self.options.alpha
        mean = self.average(replies, w)
        share = (
            self.total("num-examples") / self.setup.sizes["train"][self.setup.participants].sum()
        )
        self.state = {name: h[name] - alpha * share * (mean[name] - w[name]) for name in h}
        self.model = mean | {name: mean[name] - self.state[name] / alpha for name in h}
        return {}
