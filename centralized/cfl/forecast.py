"""`model=forecast`, by which a federated fit of CFL's features is scored."""

import torch
from torch import Tensor, nn

from fedlab.config.schema import Count
from fedlab.models.build import ModelChoice, Shape


class ForecastModel(ModelChoice):
    task = "forecasting"

    components: Count = 20
    lags: Count = 2

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        length, variables = input_shape
        return Forecast(length, variables, self.components)


class Forecast(nn.Module):
    """Each window's mean squared error, in standard units, when features of its older rows
    forecast its newest.
    """

    def __init__(self, length: int, variables: int, components: int) -> None:
        super().__init__()
        self.features = nn.Linear((length - 1) * variables, min(components, variables))
        self.forecast = nn.Linear(self.features.out_features, variables)
        self.scale = nn.Buffer(torch.ones(variables))

    def forward(self, windows: Tensor) -> Tensor:
        errors = self.forecast(self.features(windows[:, 1:].flatten(1))) - windows[:, 0]
        return (errors / self.scale).square().mean(1, keepdim=True)
