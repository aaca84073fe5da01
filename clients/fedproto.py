"""FedProto's client (Tan et al., 2022): loss = CE(logits, y) + weight * mean((z - prototype_y)^2).

It predicts by the nearest prototype of its own classes, as the paper does, by its head, or by both.
At weight=0 it trains exactly as `local` does.
"""

from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from fedlab import methods
from fedlab.methods import (
    Batch,
    Broadcast,
    ClassMeansClient,
    Cohort,
    FeatureTerm,
    Model,
    NonNegative,
    Tensors,
    Update,
    backpropagate,
    fill_unknown,
    prototypes,
    rescored,
)

__all__ = ["FedProtoClient"]

_TERM = Path(__file__).with_suffix(".c")
_SHARPNESS = 10  # turns mean squared distances into logits


class FedProtoClient(ClassMeansClient):
    class Options(methods.Options):
        weight: NonNegative = 1.0
        predict: Literal["prototype", "head", "both"] = "prototype"

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        known, targets = self.targets(received, state)

        def loss(model: Model, batch: Batch) -> Tensor:
            outputs = model.outputs(batch.x)
            rows = torch.arange(len(batch), device=batch.y.device)[:, None]
            distances = (outputs.features - targets[rows, batch.y]).square().mean(-1)
            return self.task_loss(outputs, batch) + batch.mean(
                self.options.weight * (distances * known[rows, batch.y])
            )

        settings = known.shape[1], self.options.weight
        term = FeatureTerm(_TERM, lambda: (known, targets), settings, tested=True)
        objective = backpropagate(self.loss).with_feature_term(term, loss)
        scalars = self.fit_own(cohort, state, objective)
        model = cohort.model(self.personal_weights(state))
        upload = prototypes.prototypes_of(cohort, model, self.disclosure.min_rows)
        return self.sending(upload, scalars, state)

    def predictor(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Model:
        model = super().predictor(cohort, received, state)
        known, targets = self.targets(received, state)

        def by_distance(logits: Tensor, features: Tensor) -> Tensor:
            these = slice(len(logits))
            distances = (features[:, :, None] - targets[these, None]).square().mean(-1)
            scores = fill_unknown(-_SHARPNESS * distances, known[these, None])
            uses_head = ~known[these, None].any(-1, keepdim=True) | (self.options.predict == "both")
            return scores + logits * uses_head

        return model if self.options.predict == "head" else rescored(model, by_distance)
