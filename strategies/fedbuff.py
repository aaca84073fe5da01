"""FedBuff (Nguyen et al., 2022):  w <- w + server_lr / K * sum_i sigma(s_i) (v_i - w_i).

Client i started from w_i, s_i steps ago, and K replies fill the buffer.
"""

from collections.abc import Iterable

from torch import Tensor

from fedlab.methods import AsynchronousStrategy, Count, Metrics, Positive, Replies, Setup, Tensors

__all__ = ["FedBuff"]


class FedBuff(AsynchronousStrategy):
    class Options(AsynchronousStrategy.Options):
        buffer: Count | None = None  # by default half the concurrency, and at most 10
        server_lr: Positive = 1.0

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        busy = min(self.concurrency, len(setup.participants))
        self.buffer = self.options.buffer or min(10, (busy + 1) // 2)

    def held(self, weights: Tensors, start: Tensors) -> Tensors:
        trained = (name for name in self.averaged.trainable if name in start)
        return weights | {name: weights[name] - start[name] for name in trained}

    def change(self, name: str, held: Tensor) -> Tensor:
        return held

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        self.step(replies, self.options.server_lr)
        return {}
