"""FedOpt (Reddi et al., 2021): FedAvg whose server steps by an optimizer, along mean w_i - w."""

from abc import abstractmethod
from collections.abc import Iterable

from fedlab.methods import Metrics, Replies, ServerOptimizer, ServerTransform, Setup, sums_ahead
from strategies.fedavg import FedAvg

__all__ = ["FedOpt"]


class FedOpt(FedAvg):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._optimizer = ServerOptimizer(self.averaged.trainable, *self.transforms())
        self.state = self._optimizer.initial_state(self.model)

    @abstractmethod
    def transforms(self) -> list[ServerTransform]:
        """Return the chain of transforms that the optimizer consists of."""

    @sums_ahead
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        mean = self.average(replies, self.model)
        self.model = self._optimizer.step(self.model, mean, self.state)
        return {}
