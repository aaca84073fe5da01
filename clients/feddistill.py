"""FedDistill's client (Jeong et al., 2018): loss + weight * CE(logits, softmax(target)).

A sample's target is the global mean logits of its class. The client sends its own means.
"""

import torch
from torch import Tensor

from fedlab import methods
from fedlab.methods import (
    Batch,
    Broadcast,
    ClassMeansClient,
    Cohort,
    Model,
    NonNegative,
    Tensors,
    Update,
    backpropagate,
    prototypes,
)

__all__ = ["FedDistillClient"]


class FedDistillClient(ClassMeansClient):
    class Options(methods.Options):
        weight: NonNegative = 1.0

    def width(self) -> int:
        return len(self.setup.classes)

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        known, logits = self.targets(received, state)
        targets = logits.softmax(-1) * known[..., None]

        def loss(model: Model, batch: Batch) -> Tensor:
            outputs, rows = model.outputs(batch.x), torch.arange(len(batch), device=batch.y.device)
            term = -(targets[rows[:, None], batch.y] * outputs.logits.log_softmax(-1)).sum(-1)
            return self.task_loss(outputs, batch) + self.options.weight * batch.mean(term)

        scalars = self.fit_own(cohort, state, backpropagate(loss))
        model = cohort.model(self.personal_weights(state))
        means = prototypes.prototypes_of(cohort, model, self.disclosure.min_rows, "logits")
        return self.sending(means, scalars, state)
