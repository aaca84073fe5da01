"""FedProto's client (Tan et al., 2022): loss = CE(logits, y) + weight * mean((z - prototype_y)^2).

At weight=0 it trains exactly as `local` does.
"""

import torch
from torch import Tensor

from fedlab.client import PersonalClient, Update
from fedlab.config.schema import NonNegative, Section
from fedlab.payload import Broadcast, Tensors
from fedlab.stacking.model import Model
from fedlab.training import prototypes
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import backpropagate
from fedlab.training.losses import cross_entropy

__all__ = ["FedProtoClient"]


class FedProtoClient(PersonalClient):
    class Options(Section):
        weight: NonNegative = 1.0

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
