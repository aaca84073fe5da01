"""FedRep's client (Collins et al., 2021): some epochs on its own head, then on the shared body."""

from collections.abc import Container

from torch import Tensor

from fedlab.client import Client, Update
from fedlab.config.schema import Count, Section
from fedlab.models.architecture import Architecture
from fedlab.models.head import split_head
from fedlab.payload import Broadcast, Tensors
from fedlab.setup import Setup
from fedlab.stacking.model import Model
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import Gradients, Oracle, backpropagate

__all__ = ["FedRepClient"]


class FedRepClient(Client):
    class Options(Section):
        head_epochs: Count = 5

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        _, self._head = split_head(setup.only_architecture())

    def initial_state(self, architecture: Architecture) -> Tensors:
        return self._head

    def personal_weights(self, state: Tensors) -> Tensors:
        return state

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        body = cohort.copies(received.shared).weights
        model = cohort.model(body | state)
        self.fit(cohort, model, self._only(state), epochs=self.options.head_epochs)
        return Update(self.fit(cohort, model, self._only(body)), body, state=state)

    def _only(self, names: Container[str]) -> Oracle:
        def oracle(model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
            losses, gradients = backpropagate(self.loss)(model, batch)
            return losses, {name: each for name, each in gradients.items() if name in names}

        return oracle
