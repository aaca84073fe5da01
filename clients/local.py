"""A client that trains its own model on its own data, and shares nothing."""

from fedlab.methods import Broadcast, Cohort, PersonalClient, Tensors, Update

__all__ = ["LocalClient"]


class LocalClient(PersonalClient):
    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        return Update(self.fit_own(cohort, state), state=state)
