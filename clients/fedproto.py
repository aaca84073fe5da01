"""FedProto's client (Tan et al., 2022): loss = CE(logits, y) + weight * mean((z - prototype_y)^2).

It predicts by the nearest prototype of its own classes, as the paper does, by its head, or by both.
At weight=0 it trains exactly as `local` does.
"""

from typing import Literal

import torch
from torch import Tensor

from fedlab.client import PersonalClient, Update
from fedlab.config.schema import NonNegative, Section
from fedlab.payload import Broadcast, Tensors
from fedlab.stacking.model import Model
from fedlab.stacking.rescored import fill_unknown, rescored
from fedlab.training import prototypes
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import backpropagate
from fedlab.training.losses import cross_entropy

__all__ = ["FedProtoClient"]

_SHARPNESS = 10  # turns mean squared distances into logits


class FedProtoClient(PersonalClient):
    regresses = False

    class Options(Section):
        weight: NonNegative = 1.0
        predict: Literal["prototype", "head", "both"] = "prototype"

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        known, targets = prototypes.unpack(received.personal, len(self.setup.classes))

        def loss(model: Model, batch: Batch) -> Tensor:
            logits, features = model.with_features(batch.x)
            rows = torch.arange(len(batch), device=batch.y.device)[:, None]
            distances = (features - targets[rows, batch.y]).square().mean(-1) * known[rows, batch.y]
            return batch.mean(cross_entropy(logits, batch.y) + self.options.weight * distances)

        scalars = self.fit_own(cohort, state, backpropagate(loss))
        upload = prototypes.prototypes_of(cohort, cohort.model(self.personal_weights(state)))
        return Update(scalars, ragged=upload, state=state)

    def predictor(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Model:
        model = super().predictor(cohort, received, state)
        known, targets = prototypes.unpack(received.personal, len(self.setup.classes))

        def by_distance(logits: Tensor, features: Tensor) -> Tensor:
            these = slice(len(logits))
            distances = (features[:, :, None] - targets[these, None]).square().mean(-1)
            scores = fill_unknown(-_SHARPNESS * distances, known[these, None])
            uses_head = ~known[these, None].any(-1, keepdim=True) | (self.options.predict == "both")
            return scores + logits * uses_head

        return model if self.options.predict == "head" else rescored(model, by_distance)
