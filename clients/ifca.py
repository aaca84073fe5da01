"""IFCA's client (Ghosh et al., 2020): it takes the model of least loss on its training samples."""

import torch
from torch import Tensor

from fedlab import methods
from fedlab.methods import Broadcast, Client, Cohort, Count, Tensors, Update, under

__all__ = ["IfcaClient"]


class IfcaClient(Client):
    class Options(methods.Options):
        clusters: Count = 2

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        cluster, weights = self._choose(cohort, received)
        return Update(self.fit(cohort, cohort.model(weights)) | {"cluster": cluster}, weights)

    def adapted(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Tensors:
        return self._choose(cohort, received)[1]

    def _choose(self, cohort: Cohort, received: Broadcast) -> tuple[Tensor, Tensors]:
        models = [under(str(number), received.shared) for number in range(self.options.clusters)]
        losses = [self.mean_loss(cohort, cohort.shared_model(model)) for model in models]
        best = torch.stack(losses).argmin(0)
        return best, {name: torch.stack([m[name] for m in models])[best] for name in models[0]}
