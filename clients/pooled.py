"""Pooled training: one place holds all training samples, and a round is an epoch over them."""

from fedlab.methods import Architecture, Broadcast, Client, Cohort, Tensors, Update

__all__ = ["PooledClient"]


class PooledClient(Client):
    def initial_state(self, architecture: Architecture) -> Tensors:
        return self.initial_memory(architecture)  # the optimizer goes on, as in ordinary training

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        model = cohort.copies(received.shared)
        return Update(self.fit(cohort, model, memory=state), model.weights, state=state)
