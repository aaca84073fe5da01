"""FedBABU's client (Oh et al., 2022): it trains the body alone, and fine-tunes all to be scored.

Every client draws the same head from the run's seed, so the head is in no message.
"""

from clients.finetune import FineTuneClient
from fedlab.methods import Broadcast, Cohort, Tensors, Update, Whole, backpropagate

__all__ = ["FedBabuClient"]


class FedBabuClient(FineTuneClient):
    class Options(FineTuneClient.Options):
        tuning_epochs: Whole = 10

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        model = cohort.copies(self.averaged.weights | received.shared)
        scalars = self.fit(cohort, model, backpropagate(self.loss).only(received.shared))
        return Update(scalars, {name: model.weights[name] for name in received.shared})
