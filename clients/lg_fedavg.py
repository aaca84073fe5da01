"""LG-FedAvg's client (Liang et al., 2020): its own body under the server's head."""

from fedlab.methods import Broadcast, Cohort, PersonalClient, Tensors, Update, heads

__all__ = ["LgFedAvgClient"]


class LgFedAvgClient(PersonalClient):
    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        own, names = self.personal_weights(state), heads.names(cohort.network.architecture)
        head = {role: own[name].copy_(received.shared[role]) for role, name in names.items()}
        return Update(self.fit_own(cohort, state), head, state=state)

    def adapted(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Tensors:
        names = heads.names(cohort.network.architecture)
        head = cohort.shared_model({name: received.shared[role] for role, name in names.items()})
        return self.personal_weights(state) | head.weights
