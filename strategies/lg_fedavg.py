"""LG-FedAvg's server (Liang et al., 2020): it averages the heads of models that may differ."""

from collections.abc import Iterable

from fedlab.methods import (
    Broadcast,
    Clients,
    Metrics,
    Replies,
    Setup,
    Strategy,
    heads,
    only_sums,
    require_layout,
)

__all__ = ["LgFedAvg"]


class LgFedAvg(Strategy):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.state = heads.initial(setup)

    def broadcast(self, clients: Clients) -> Broadcast:
        return Broadcast(self.state)

    def for_evaluation(self, clients: Clients) -> Broadcast:
        return Broadcast(self.state)

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self.state)

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        self.state = self.average(replies, self.state)
        return {}
