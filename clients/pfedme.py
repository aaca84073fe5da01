"""pFedMe's client (Dinh et al., 2020). From v = theta = w, on each batch:

    K times:  theta <- theta - personal_lr (gradient(theta) + lam (theta - v))
    then:     v steps along lam (v - theta)

It sends v, and predicts with theta.
"""

from torch import Tensor

from fedlab import methods
from fedlab.methods import (
    Architecture,
    Batch,
    Broadcast,
    Client,
    Cohort,
    Count,
    Gradients,
    Model,
    Positive,
    Setup,
    Tensors,
    Update,
    as_gradients,
    backpropagate,
)

__all__ = ["PFedMeClient"]


class PFedMeClient(Client):
    alternates, scores_global_model = False, True

    class Options(methods.Options):
        lam: Positive = 15.0
        personal_lr: Positive = 0.05
        personal_steps: Count = 5  # K

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.refuse_own_loop()

    def initial_state(self, architecture: Architecture) -> Tensors:
        return dict(architecture.weights)

    def personal_weights(self, state: Tensors) -> Tensors:
        return state

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        models, keys = cohort.copies(received.shared), self.options
        thetas = cohort.model(models.weights | cohort.copies(received.shared).parameters)

        def envelope(v: Model, batch: Batch) -> tuple[Tensor, Gradients]:
            theta = batch.view_of(thetas, training=True)
            inner = backpropagate(self.loss).with_proximal_term(v.weights, keys.lam)
            for _ in range(keys.personal_steps):
                losses, gradients = inner(theta, batch)
                for name, gradient in gradients.items():
                    gradient.add_to(theta.weights[name], -keys.personal_lr)
            pulls = {name: keys.lam * (w - theta.weights[name]) for name, w in v.parameters.items()}
            return losses, as_gradients(pulls)

        return Update(self.fit(cohort, models, envelope), models.weights, state=thetas.weights)
