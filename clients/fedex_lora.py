"""FedEx-LoRA's client (Singhal et al., 2025): it trains the adapter on top of the residual."""

from fedlab.methods import Broadcast, Client, Cohort, Tensors, Update, adapter_of, products_of

__all__ = ["FedExLoraClient"]


class FedExLoraClient(Client):
    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        trained = cohort.copies({n: received.shared[n] for n in self.averaged.weights}).weights
        model = cohort.model(cohort.shared_model(received.shared).weights | trained)
        scalars = self.fit(cohort, model)
        if self.setup.config.sums_securely:  # the server cannot multiply masked factors
            trained = trained | products_of(adapter_of(self.setup), trained)
        return Update(scalars, trained)
