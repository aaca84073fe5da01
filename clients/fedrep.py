"""FedRep's client (Collins et al., 2021): some epochs on its own head, then on the shared body."""

from fedlab import methods
from fedlab.methods import (
    Architecture,
    Broadcast,
    Client,
    Cohort,
    Count,
    Tensors,
    Update,
    backpropagate,
)

__all__ = ["FedRepClient"]


class FedRepClient(Client):
    class Options(methods.Options):
        head_epochs: Count = 5

    def is_private(self, name: str, architecture: Architecture) -> bool:
        return name in architecture.head

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        body, head = cohort.copies(received.shared).weights, self.private_weights(state)
        model, objective = cohort.model(body | head), backpropagate(self.loss)
        self.fit(cohort, model, objective.only(head), epochs=self.options.head_epochs)
        return Update(self.fit(cohort, model, objective.only(body)), body, state=state)
