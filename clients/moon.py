"""MOON's client (Li et al., 2021): loss + mu softplus((cos(z, z_previous) - cos(z, z_global)) / T).

That is the paper's contrastive term. At first, a client's previous model is the global one.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab import methods
from fedlab.methods import (
    Architecture,
    Batch,
    Broadcast,
    Client,
    Cohort,
    Model,
    NonNegative,
    Positive,
    Setup,
    Tensors,
    Update,
    backpropagate,
    prefixed,
    prototypes,
    under,
)

__all__ = ["MoonClient"]


class MoonClient(Client):
    class Options(methods.Options):
        mu: NonNegative = 1.0
        temperature: Positive = 0.5

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.refuse_own_loop()
        prototypes.feature_width(setup)

    def initial_state(self, architecture: Architecture) -> Tensors:
        return prefixed("previous", architecture.weights) | {"has_trained": torch.tensor(False)}

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        others = cohort.shared_model(received.shared), cohort.model(under("previous", state))

        def loss(model: Model, batch: Batch) -> Tensor:
            outputs = model.outputs(batch.x, activated=True)
            with torch.no_grad():
                theirs = [
                    batch.view_of(m).with_features(batch.x, activated=True)[1] for m in others
                ]
            near, far = (F.cosine_similarity(outputs.features, z, -1) for z in theirs)
            gaps = (far - near) * state["has_trained"][: len(batch), None]
            term = batch.mean(F.softplus(gaps / self.options.temperature))
            return self.task_loss(outputs, batch) + self.options.mu * term

        model = cohort.copies(received.shared)
        scalars = self.fit(cohort, model, backpropagate(loss))
        trained = {"has_trained": torch.ones_like(state["has_trained"])}
        return Update(scalars, model.weights, state=prefixed("previous", model.weights) | trained)
