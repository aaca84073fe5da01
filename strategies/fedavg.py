"""FedAvg (McMahan et al., 2017): w <- sum_i n_i w_i / sum_i n_i."""

from collections.abc import Iterable

from fedlab.metrics import Metrics
from fedlab.payload import Replies
from fedlab.screening import require_layout
from fedlab.setup import Setup
from fedlab.strategy import Strategy

__all__ = ["FedAvg"]


class FedAvg(Strategy):
    averages = sums_ahead = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.start_from(setup.only_architecture().weights)

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self.model)

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        self.model = self.average(replies, self.model)
        return {}
