"""`model=shared_linear`: a representation B that all tasks share, and a head w for each."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from fedlab.config.schema import Config, Count
from fedlab.models.architecture import Architecture, examine
from fedlab.models.build import ModelChoice
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError


class SharedLinearModel(ModelChoice):
    """It returns x^T B w. With an intercept it returns (x - m)^T B w + b, for the task's mean
    input m and mean label b.
    """

    task = "task_regression"

    rank: Count = 4
    whiten: Count = 100
    intercept: bool | None = None  # by default for the user's own tasks, and not for made-up ones

    def architecture(self, config: Config, samples: Tensor, layout: SampleLayout) -> Architecture:
        width, intercept = samples[0].numel(), has_intercepts(config)
        if self.rank > width:
            raise InputError(f"model.rank={self.rank} is more than the {width} inputs.")
        layers = OrderedDict[str, nn.Module](
            flatten=nn.Flatten(),
            **({"centre": Centre(width)} if intercept else {}),
            representation=nn.Linear(width, self.rank, bias=False),
            head=nn.Linear(self.rank, 1, bias=intercept),
        )
        module = nn.Sequential(layers).to(samples)
        return examine(f"shared linear, rank {self.rank}", module, samples, layout)


class Centre(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return x - self.mean


def has_raw_tasks(config: Config) -> bool:
    """Return whether the tasks are the user's own numbers, which are neither centred nor white."""
    return config.data.is_own_files and config.protocol > 1


def has_intercepts(config: Config) -> bool:
    chosen = getattr(config.model, "intercept", None)
    return has_raw_tasks(config) if chosen is None else bool(chosen)
