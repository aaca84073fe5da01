"""q-FedAvg's server (Li et al., 2020): w <- w - sum Delta_i / sum h_i.

Divided by L, a client's Delta is emphasis * (w - v), and its h is emphasis + curvature.
"""

from collections.abc import Iterable

from fedlab.methods import Metrics, Replies, only_sums
from strategies.fedavg import FedAvg

__all__ = ["QFedAvg"]


class QFedAvg(FedAvg):
    averages = False  # the losses would reach the model past any clipping or noise

    def screen(self, replies: Replies) -> None:
        super().screen(replies)
        if any((replies.scalars[name] < 0).any() for name in ("emphasis", "curvature")):
            raise ValueError("its emphasis or its curvature is negative")

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        w = self.model
        mean = self.average(replies, w, lambda stack: stack.scalars["emphasis"])
        step = self.total("emphasis") / (self.total("emphasis") + self.total("curvature"))
        self.model = mean | {
            name: w[name].lerp(mean[name], step) for name in self.averaged.trainable
        }
        return {}
