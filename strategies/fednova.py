"""FedNova's server (Wang et al., 2020): each update is divided by the local work behind it.

    w <- w + (sum p_i A_i) sum p_i (v_i - w) / A_i

A_i is the summed weight of client i's gradients in its update, which is its steps without momentum.
The clients divide by it themselves.
"""

from collections.abc import Iterable

from fedlab.methods import Metrics, Replies, only_sums
from strategies.fedavg import FedAvg

__all__ = ["FedNova"]


class FedNova(FedAvg):
    averages = False  # the work would reach the model past any clipping or noise

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        w, mean = self.model, self.average(replies, self.model)
        effective = self.total("work") / self.total("num-examples")
        self.model = mean | {n: w[n].lerp(mean[n], effective) for n in self.averaged.trainable}
        return {}
