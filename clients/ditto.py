"""Ditto's client (Li et al., 2021): FedAvg, and a personal model u on loss + lam/2 |u - w|^2.

w is the model that it received in this round. At lam=0, u trains as under `local`.
"""

from fedlab import methods
from fedlab.methods import (
    Broadcast,
    Cohort,
    Count,
    NonNegative,
    PersonalClient,
    Tensors,
    Update,
    backpropagate,
    under,
)

__all__ = ["DittoClient"]


class DittoClient(PersonalClient):
    scores_global_model = True

    class Options(methods.Options):
        lam: NonNegative = 1.0
        personal_epochs: Count = 1

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        u, v = cohort.model(self.personal_weights(state)), cohort.copies(received.shared)
        pulled = backpropagate(self.loss).with_proximal_term(received.shared, self.options.lam)
        self.fit(cohort, u, pulled, under("optimizer", state), epochs=self.options.personal_epochs)
        return Update(self.fit(cohort, v), v.weights, state=state)
