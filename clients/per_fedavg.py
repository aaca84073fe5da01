"""Per-FedAvg's client (Fallah et al., 2020). A step takes up to three batches, drawn apart.

    g = gradient_2(v - alpha gradient_1(v))
    Hessian form:  g <- g - alpha (gradient_3(v + delta g) - gradient_3(v - delta g)) / (2 delta)

To be scored, it takes one step of alpha from the global model on a training batch.
"""

from itertools import islice

from torch import Tensor

from fedlab import methods
from fedlab.methods import (
    Batch,
    Broadcast,
    Client,
    Cohort,
    Gradients,
    Model,
    NonNegative,
    Positive,
    Setup,
    Tensors,
    Update,
    as_gradients,
    backpropagate,
)

__all__ = ["PerFedAvgClient"]


class PerFedAvgClient(Client):
    alternates, scores_global_model = False, True

    class Options(methods.Options):
        alpha: NonNegative = 0.01
        hessian: bool = False
        delta: Positive = 0.001

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.refuse_own_loop()

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        models, alpha, delta = (
            cohort.copies(received.shared),
            self.options.alpha,
            self.options.delta,
        )
        gradient, firsts, thirds = (
            backpropagate(self.loss).dense,
            *(self.batches(cohort, n) for n in (1, 2)),
        )

        def meta_gradient(v: Model, batch: Batch) -> tuple[Tensor, Gradients]:
            first = next(firsts)
            ahead = v.shifted(gradient(first.view_of(v, training=True), first)[1], -alpha)
            losses, g = gradient(ahead, batch)
            if self.options.hessian:
                at = (third := next(thirds)).view_of(v, training=True)
                above, below = (gradient(at.shifted(g, d), third)[1] for d in (delta, -delta))
                g = {
                    name: g[name] - alpha * (above[name] - below[name]) / (2 * delta) for name in g
                }
            return losses, as_gradients(g)

        return Update(self.fit(cohort, models, meta_gradient), models.weights)

    def adapted(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Tensors:
        models = cohort.copies(received.shared)
        for batch in islice(self.batches(cohort, 3), 1):
            v = batch.view_of(models, training=True)
            for name, gradient in backpropagate(self.loss)(v, batch)[1].items():
                gradient.add_to(v.weights[name], -self.options.alpha)
        return models.weights
