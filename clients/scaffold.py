"""SCAFFOLD's client: lines 7 to 14 of Algorithm 1 in Karimireddy et al. (2020).

The new c_i is the mean of the round's K gradients. Under plain SGD that equals the paper's option
II, c_i - c + (x - y) / (K eta_l). Unlike that formula, it stays a gradient under momentum or Adam.
"""

import torch

from fedlab.methods import (
    Architecture,
    Broadcast,
    Client,
    Cohort,
    Tensors,
    Update,
    backpropagate,
    per_client,
    prefixed,
    under,
)

__all__ = ["ScaffoldClient"]


class ScaffoldClient(Client):
    alternates = False

    def initial_state(self, architecture: Architecture) -> Tensors:
        return {name: torch.zeros_like(w) for name, w in architecture.parameters.items()}

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        x = {name: received.shared[name] for name in self.averaged.weights}
        c, c_i = under("control", received.shared), state

        y = cohort.copies(x)  # y <- x
        sum_of_g = {name: torch.zeros_like(c_i[name]) for name in c}
        correction = {name: c[name] - c_i[name] for name in c}
        objective = backpropagate(self.loss).summed_into(sum_of_g).with_linear_term(correction)
        scalars = self.fit(cohort, y, objective)  # K times: y <- y - eta_l (g(y) - c_i + c)

        k = self.local_steps(cohort).clamp(min=1)
        new_c_i = {name: g / per_client(k, g) for name, g in sum_of_g.items()}
        changes = {name: new_c_i[name] - c_i[name] for name in c}
        return Update(scalars, y.weights | prefixed("control", changes), state=new_c_i)
