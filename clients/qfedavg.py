"""q-FedAvg's client (Li et al., 2020). F is the received model's loss, and L = 1 / rate.

It sends its model v, the emphasis F^q, and the curvature q F^(q-1) L |w - v|^2.
"""

from fedlab import methods
from fedlab.methods import Broadcast, Client, Cohort, NonNegative, Setup, Tensors, Update

__all__ = ["QFedAvgClient"]


class QFedAvgClient(Client):
    weighted_by = "emphasis"

    class Options(methods.Options):
        q: NonNegative = 0.1

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.require_sgd()

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        w, v, q = received.shared, cohort.copies(received.shared), self.options.q
        loss = self.mean_loss(cohort, v).double().clamp(min=0) + 1e-10
        scalars = self.fit(cohort, v)
        squares = ((v.weights[n] - w[n]).reshape(len(cohort), -1).square() for n in v.parameters)
        rate = self.local_optimizer(cohort, v).options.lr or 1.0  # at a rate of 0, v = w
        curvature = q * loss ** (q - 1) * sum(each.sum(1) for each in squares) / rate
        emphasis = loss**q * (self.local_steps(cohort) > 0)
        return Update(scalars | {"emphasis": emphasis, "curvature": curvature}, v.weights)
