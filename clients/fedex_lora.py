"""FedEx-LoRA's client (Singhal et al., 2025): it trains the adapter on top of the residual."""

from fedlab.methods import Broadcast, Client, Cohort, Tensors, Update

__all__ = ["FedExLoraClient"]


class FedExLoraClient(Client):
    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        trained = cohort.copies({n: received.shared[n] for n in self.averaged.weights}).weights
        model = cohort.model(cohort.shared_model(received.shared).weights | trained)
        return Update(self.fit(cohort, model), trained)
