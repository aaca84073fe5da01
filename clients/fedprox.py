"""FedProx's client (Li et al., 2020): local epochs on loss + mu/2 |w - w_global|^2.

At mu=0 it is FedAvg's client.
"""

from clients.fedavg import FedAvgClient
from fedlab import methods
from fedlab.methods import Broadcast, Cohort, NonNegative, Objective, backpropagate

__all__ = ["FedProxClient"]


class FedProxClient(FedAvgClient):
    class Options(methods.Options):
        mu: NonNegative = 0.01

    def local_objective(self, cohort: Cohort, received: Broadcast) -> Objective:
        return backpropagate(self.loss).with_proximal_term(received.shared, self.options.mu)
