"""FedNova's client (Wang et al., 2020): FedAvg's, which divides its update by its work A."""

from clients.fedavg import FedAvgClient
from fedlab.methods import Broadcast, Cohort, Setup, Tensors, Update, per_client

__all__ = ["FedNovaClient"]


class FedNovaClient(FedAvgClient):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.require_sgd()

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        update = super().train(cohort, received, state)
        tau, rho = self.local_steps(cohort).double().clamp(min=1), self.setup.config.train.momentum
        work, w, v = (
            (tau - rho * (1 - rho**tau) / (1 - rho)) / (1 - rho),
            received.shared,
            update.arrays,
        )
        v |= {n: w[n] + (v[n] - w[n]) / per_client(work, v[n]) for n in self.averaged.trainable}
        update.scalars["work"] = update.scalars["num-examples"] * work.cpu()
        return update
