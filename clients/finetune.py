"""FedAvg with fine-tuning: to be scored, a client trains a copy of the global model."""

from typing import Literal

from clients.fedavg import FedAvgClient
from fedlab import methods
from fedlab.methods import (
    Broadcast,
    Cohort,
    InputError,
    Positive,
    Setup,
    Tensors,
    Whole,
    backpropagate,
)

__all__ = ["FineTuneClient"]


class FineTuneClient(FedAvgClient):
    scores_global_model = True

    class Options(methods.Options):
        tuning_epochs: Whole = 5
        tuning_lr: Positive | None = None  # by default the round's
        tuned: Literal["all", "head"] = "all"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.options.tuned == "head":
            self.averaged.require_body_and_head("method.tuned=head")
        if self.options.tuning_lr and setup.config.train.update:
            raise InputError("Your training loop has its own rate. Leave out method.tuning_lr.")

    def adapted(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Tensors:
        model, keys = cohort.copies(self.averaged.weights | received.shared), self.options
        objective = backpropagate(self.loss)
        if keys.tuned == "head":
            objective = objective.only(self.averaged.head)
        if keys.tuning_epochs:
            self.fit(cohort, model, objective, epochs=keys.tuning_epochs, lr=keys.tuning_lr)
        return model.weights
