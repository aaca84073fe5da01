"""A site of CFL: it sends the count, the mean and the scatter of its windows, and no row."""

import torch

from fedlab.config.schema import Train
from fedlab.methods import (
    Broadcast,
    Client,
    Cohort,
    Tensors,
    Update,
)

__all__ = ["CFLClient"]


class CFLClient(Client):
    task = "forecasting"

    def idle_keys(self) -> dict[str, str]:
        keys = (f"train.{name}" for name in Train.model_fields)
        return super().idle_keys() | dict.fromkeys(keys, "the fit is in closed form")

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        shards, means, scatters = cohort.data.splits["train"], [], []
        for client in cohort.clients:
            windows = shards.inputs_of(client).flatten(1).double()
            means.append(windows.mean(0))
            scatters.append((windows - means[-1]).T @ (windows - means[-1]))
        moments = {"mean": torch.stack(means), "scatter": torch.stack(scatters)}
        return Update({"num-examples": cohort.sizes()}, moments)
