"""FedAvg's client: a few local epochs from the global weights."""

from fedlab.methods import (
    Broadcast,
    Client,
    Cohort,
    Objective,
    Tensors,
    Update,
    backpropagate,
    sums_ahead,
)

__all__ = ["FedAvgClient"]


class FedAvgClient(Client):
    def local_objective(self, cohort: Cohort, received: Broadcast) -> Objective:
        return backpropagate(self.loss)

    @sums_ahead
    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        shared, private = cohort.copies(received.shared).weights, self.private_weights(state)
        scalars = self.fit(
            cohort, cohort.model(shared | private), self.local_objective(cohort, received)
        )
        return Update(scalars, shared, state=private)
