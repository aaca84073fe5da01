"""APFL's client (Deng et al., 2020): it predicts with m = alpha u + (1 - alpha) v.

On each batch, from the old values: v steps as in FedAvg, the private u along alpha gradient(m), and
alpha along <u - v, gradient(m)>, within 0 and 1.
"""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from fedlab import methods
from fedlab.methods import (
    Architecture,
    Batch,
    Broadcast,
    Cohort,
    Gradients,
    Model,
    NonNegative,
    PersonalClient,
    Setup,
    Tensors,
    Update,
    as_gradients,
    backpropagate,
    per_client,
    under,
)

__all__ = ["ApflClient"]


class ApflClient(PersonalClient):
    alternates, scores_global_model = False, True

    class Options(methods.Options):
        alpha: Annotated[NonNegative, Field(le=1)] = 0.5
        adaptive: bool = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.refuse_own_loop()

    def initial_state(self, architecture: Architecture) -> Tensors:
        alpha = self.setup.like.new_tensor(self.options.alpha)
        return super().initial_state(architecture) | {"alpha": alpha}

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        models, own = cohort.copies(received.shared), cohort.model(self.personal_weights(state))
        objective = backpropagate(self.loss)
        optimizer = self.local_optimizer(cohort, own, under("optimizer", state))

        def both(v: Model, batch: Batch) -> tuple[Tensor, Gradients]:
            u, alpha = batch.view_of(own, training=True), state["alpha"][: len(batch)]
            g = objective.dense(_mixture(u, v, alpha), batch)[1]
            slope = sum(
                ((u.weights[n] - v.weights[n]) * g[n]).reshape(len(batch), -1).sum(1) for n in g
            )
            optimizer.step(u, as_gradients({n: g[n] * per_client(alpha, g[n]) for n in g}))
            if self.options.adaptive:
                alpha.sub_(optimizer.options.lr * slope).clamp_(0, 1)
            return objective(v, batch)

        return Update(self.fit(cohort, models, both), models.weights, state=state)

    def adapted(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Tensors:
        u, w = cohort.model(self.personal_weights(state)), cohort.shared_model(received.shared)
        return _mixture(u, w, state["alpha"]).weights


def _mixture(u: Model, v: Model, alpha: Tensor) -> Model:
    """It has u's buffers."""
    towards = {n: (w - u.weights[n]) * per_client(1 - alpha, w) for n, w in v.parameters.items()}
    return u.shifted(towards, 1)
