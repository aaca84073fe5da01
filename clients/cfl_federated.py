"""A site of CFL: it sends the count, the mean and the scatter of its windows, and no row."""

import torch

from fedlab.client import Client, Update
from fedlab.config.schema import Train
from fedlab.payload import Broadcast, Tensors
from fedlab.training.cohort import Cohort

__all__ = ["CFLClient"]


class CFLClient(Client):
    kind = "series"

    def idle_keys(self) -> dict[str, str]:
        keys = (f"train.{name}" for name in Train.model_fields)
        return super().idle_keys() | dict.fromkeys(keys, "the fit is in closed form")

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        shards, means, scatters = cohort.data.splits["train"], [], []
        for start, size in zip(shards.starts[cohort.clients], shards.sizes[cohort.clients]):
            windows = shards.x[start : start + size].flatten(1).double()
            means.append(windows.mean(0))
            scatters.append((windows - means[-1]).T @ (windows - means[-1]))
        moments = {"mean": torch.stack(means), "scatter": torch.stack(scatters)}
        return Update({"num-examples": cohort.sizes()}, moments)

    def evaluate(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        model, sizes = self.predictor(cohort, received, state), cohort.sizes("test")
        errors = self.setup.like.new_zeros(len(cohort), dtype=torch.float64)
        for batch in cohort.batches("test"):
            errors[: len(batch)] += (batch.view_of(model)(batch.x)[..., 0] * batch.mask).sum(1)
        return Update({"num-examples": sizes, "test/samples": sizes, "test/loss": errors})
