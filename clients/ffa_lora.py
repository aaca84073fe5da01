"""FFA-LoRA's client (Sun et al., 2024). Every client draws the same A from the run's seed."""

from fedlab.methods import Broadcast, Client, Cohort, Tensors, Update, backpropagate

__all__ = ["FfaLoraClient"]


class FfaLoraClient(Client):
    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        trained = cohort.copies(received.shared).weights
        model = cohort.model(cohort.shared_model(self.averaged.weights).weights | trained)
        return Update(self.fit(cohort, model, backpropagate(self.loss).only(trained)), trained)
