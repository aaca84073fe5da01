"""FedProx's client (Li et al., 2020): local epochs on loss + mu/2 |w - w_global|^2.

At mu=0 it is FedAvg's client.
"""

from fedlab.client import Client, Update
from fedlab.config.schema import NonNegative, Section
from fedlab.payload import Broadcast, Tensors
from fedlab.training.cohort import Cohort
from fedlab.training.gradients import backpropagate, pulled

__all__ = ["FedProxClient"]


class FedProxClient(Client):
    class Options(Section):
        mu: NonNegative = 0.01

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        model = cohort.copies(received.shared)
        oracle = pulled(backpropagate(self.loss), received.shared, self.options.mu)
        return Update(self.fit(cohort, model, oracle), model.weights)
