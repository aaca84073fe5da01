"""FedNova's client (Wang et al., 2020): FedAvg's, which also tells how many steps it took."""

from clients.fedavg import FedAvgClient
from fedlab.methods import Broadcast, Cohort, Setup, Tensors, Update

__all__ = ["FedNovaClient"]


class FedNovaClient(FedAvgClient):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.require_sgd()

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        update = super().train(cohort, received, state)
        update.scalars["steps"] = self.local_steps(cohort)
        return update
