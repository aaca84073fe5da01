"""FedGH's client (Yi et al., 2023): it trains from the server's head, and sends its class means."""

from dataclasses import replace

from clients.lg_fedavg import LgFedAvgClient
from fedlab.methods import Broadcast, Cohort, Tensors, Update, prototypes

__all__ = ["FedGhClient"]


class FedGhClient(LgFedAvgClient):
    needs_classes = True

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        update, model = super().train(cohort, received, state), self.personal_weights(state)
        least = self.disclosure.min_rows
        means = prototypes.prototypes_of(cohort, cohort.model(model), least, "activated")
        return replace(update, arrays={}, ragged=means)
