"""FedAvg (McMahan et al., 2017): w <- sum_i n_i w_i / sum_i n_i."""

from collections.abc import Iterable

from fedlab.methods import Metrics, Replies, Setup, Strategy, require_layout, sums_ahead

__all__ = ["FedAvg"]


class FedAvg(Strategy):
    averages = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.start_from(setup.shared_weights())

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self.model)

    @sums_ahead
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        self.model = self.average(replies, self.model)
        return {}
