"""FedDyn's client (Acar et al., 2021).

It descends loss(v) - <g, v> + alpha/2 |v - w|^2 from w, and then sets g <- g - alpha (v - w).
"""

import torch

from fedlab import methods
from fedlab.methods import (
    Architecture,
    Broadcast,
    Client,
    Cohort,
    Positive,
    Tensors,
    Update,
    backpropagate,
)

__all__ = ["FedDynClient"]


class FedDynClient(Client):
    class Options(methods.Options):
        alpha: Positive = 0.01

    def initial_state(self, architecture: Architecture) -> Tensors:
        return {name: torch.zeros_like(w) for name, w in architecture.parameters.items()}

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        w, g, alpha = received.shared, state, self.options.alpha
        v, objective = cohort.copies(w), backpropagate(self.loss)
        objective = objective.with_linear_term({name: -g[name] for name in g})
        scalars = self.fit(cohort, v, objective.with_proximal_term(w, alpha))
        g = {name: g[name] - alpha * (v.weights[name] - w[name]) for name in g}
        return Update(scalars, v.weights, state=g)
