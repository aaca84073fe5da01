"""FedAsync (Xie et al., 2019):  w <- w + alpha sigma(s) (v - w), for each reply v of age s."""

from collections.abc import Iterable

from torch import Tensor

from fedlab.methods import AsynchronousStrategy, Metrics, Replies, Share

__all__ = ["FedAsync"]


class FedAsync(AsynchronousStrategy):
    class Options(AsynchronousStrategy.Options):
        alpha: Share = 0.6

    def change(self, name: str, held: Tensor) -> Tensor:
        return held - self.model[name]

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        self.step(replies, self.options.alpha)
        return {}
