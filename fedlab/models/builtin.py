"""The linear, dense and convolutional models."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn

from fedlab.config.schema import CnnModel
from fedlab.errors import InputError
from fedlab.images import channels_last


def mlp(
    input_shape: tuple[int, ...], num_classes: int, hidden: list[int], dropout: float = 0.0
) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    width = math.prod(input_shape)
    for next_width in hidden:
        layers += [nn.Linear(width, next_width), nn.ReLU()]
        if dropout:
            layers.append(nn.Dropout(dropout))
        width = next_width
    return nn.Sequential(*layers, nn.Linear(width, num_classes))


def cnn(input_shape: tuple[int, ...], num_classes: int, options: CnnModel) -> nn.Sequential:
    """Convolutions that keep the size, each pooled by two. Flat inputs are convolved in 1-D."""
    layers: list[nn.Module] = []
    if len(input_shape) > 3:
        raise InputError(f"model=cnn takes samples of up to three axes, not {input_shape}.")
    if channels_last(input_shape):
        layers.append(ChannelsFirst())
        input_shape = (input_shape[2], *input_shape[:2])
    elif len(input_shape) < 3:
        layers.append(nn.Unflatten(1, (1, input_shape[0])))
        input_shape = (1, *input_shape)
    channels, *sides = input_shape
    conv, pool = (nn.Conv2d, nn.MaxPool2d) if len(sides) == 2 else (nn.Conv1d, nn.MaxPool1d)
    for next_channels in options.channels:
        layers += [
            conv(channels, next_channels, options.kernel, padding="same"),
            pool(2, ceil_mode=True),
            nn.ReLU(),
        ]
        channels, sides = next_channels, [math.ceil(side / 2) for side in sides]
    head = mlp((channels, *sides), num_classes, options.hidden, options.dropout)
    return nn.Sequential(*layers, *head)


def shared_linear(input_shape: tuple[int, ...], rank: int) -> nn.Sequential:
    """x^T B w: a representation that all tasks share, and a task's own head."""
    width = math.prod(input_shape)
    if rank > width:
        raise InputError(f"model.rank={rank} is more than the {width} inputs.")
    layers = OrderedDict[str, nn.Module](
        flatten=nn.Flatten(),
        representation=nn.Linear(width, rank, bias=False),
        head=nn.Linear(rank, 1, bias=False),
    )
    return nn.Sequential(layers)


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


class ChannelsFirst(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.movedim(-1, 1)
