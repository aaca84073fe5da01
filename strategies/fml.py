"""FML's server (Shen et al., 2020): it averages the proxy, which only carries knowledge."""

from collections.abc import Iterable

from fedlab import methods
from fedlab.methods import (
    AuxiliaryModel,
    Broadcast,
    Clients,
    Metrics,
    Replies,
    Setup,
    Strategy,
    Widths,
    only_sums,
    require_layout,
)

__all__ = ["FML"]


class FML(Strategy):
    averages = True

    class Options(methods.Options):
        proxy_hidden: Widths = [64]  # noqa: RUF012

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        hidden = self.options.proxy_hidden
        proxy = AuxiliaryModel(setup, "mlp", hidden=hidden, key=f"method.proxy_hidden={hidden}")
        self.averaged = proxy.architecture
        self.state = self.averaged.weights

    def broadcast(self, clients: Clients) -> Broadcast:
        return Broadcast(self.state)

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self.state)

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        self.state = self.average(replies, self.state)
        return {}
