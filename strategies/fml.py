"""FML's server (Shen et al., 2020): it averages the proxy, which only carries knowledge."""

from collections.abc import Iterable

from fedlab.metrics import Metrics
from fedlab.models.proxy import ProxyOptions, proxy_architecture
from fedlab.payload import Broadcast, Clients, Replies
from fedlab.screening import require_layout
from fedlab.setup import Setup
from fedlab.strategy import Strategy

__all__ = ["FML"]


class FML(Strategy):
    Options = ProxyOptions
    averages = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.averaged = proxy_architecture(setup, self.options)
        self.state = self.averaged.weights

    def broadcast(self, clients: Clients) -> Broadcast:
        return Broadcast(self.state)

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self.state)

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        self.state = self.average(replies, self.state)
        return {}
