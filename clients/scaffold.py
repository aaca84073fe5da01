"""SCAFFOLD's client (Karimireddy et al., 2020): each step follows g - c_i + c.

Its new c_i is the mean of the round's gradients g. Under plain SGD that is the paper's option II,
and unlike that formula it stays a gradient under momentum or Adam.
"""

import torch
from torch import Tensor

from fedlab.client import Client, Update
from fedlab.models.architecture import Architecture
from fedlab.payload import Broadcast, Tensors, prefixed, under
from fedlab.stacking.model import Model
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import Gradient, Gradients, backpropagate

__all__ = ["ScaffoldClient"]


class ScaffoldClient(Client):
    alternates = False

    def initial_state(self, architecture: Architecture) -> Tensors:
        return {
            name: torch.zeros_like(architecture.weights[name]) for name in architecture.trainable
        }

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        model = cohort.copies({name: received.shared[name] for name in self.averaged.weights})
        correction = {n: c - state[n] for n, c in under("control", received.shared).items()}
        own = {name: c.clone() for name, c in state.items()}
        gradient_of, steps = backpropagate(self.loss), self.setup.like.new_zeros(len(cohort))

        def corrected(model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
            losses, gradients = gradient_of(model, batch)
            these = slice(len(batch))
            steps[these] += 1
            for name, gradient in gradients.items():
                g = gradient.add_to(torch.zeros_like(own[name][these]))
                own[name][these].lerp_(g, 1 / steps[these].view(-1, *[1] * (g.ndim - 1)))
                gradients[name] = Gradient([g.add_(correction[name][these])])
            return losses, gradients

        scalars = self.fit(cohort, model, corrected)
        changes = {name: own[name] - c for name, c in state.items()}
        return Update(scalars, model.weights | prefixed("control", changes), state=own)
