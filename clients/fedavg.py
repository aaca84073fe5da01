"""FedAvg's client: a few local epochs from the global weights."""

from fedlab.client import Client, Update
from fedlab.payload import Broadcast, Tensors
from fedlab.training.cohort import Cohort

__all__ = ["FedAvgClient"]


class FedAvgClient(Client):
    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        model = cohort.copies(received.shared)
        scalars = self.fit(cohort, model)
        return Update(scalars, model.weights)
