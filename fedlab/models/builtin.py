"""The linear, dense and convolutional models."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from fedlab.config import catalog
from fedlab.config.schema import BelowOne, Count, Widths
from fedlab.models.build import ModelChoice, Shape
from fedlab.models.weights import GeneralModel
from fedlab.support.errors import InputError
from fedlab.support.images import channels_last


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


class LinearModel(GeneralModel):
    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        return mlp(input_shape, outputs, [])

    def sizes(self, input_shape: Shape, outputs: int) -> tuple[int, int]:
        return _dense_sizes(math.prod(input_shape), outputs)


class MlpModel(GeneralModel):
    hidden: Widths = [64]  # noqa: RUF012
    dropout: BelowOne = 0.0

    @property
    def label(self) -> str:
        return f"mlp {self.hidden}"

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        return mlp(input_shape, outputs, self.hidden, self.dropout)

    def sizes(self, input_shape: Shape, outputs: int) -> tuple[int, int]:
        return _dense_sizes(math.prod(input_shape), *self.hidden, outputs)


class BatchNormMlpModel(MlpModel):
    hidden: Annotated[Widths, Field(min_length=1)] = [64]  # noqa: RUF012

    @property
    def label(self) -> str:
        return f"mlp_bn {self.hidden}"

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        layers, widths = list[nn.Module](), iter(self.hidden)
        for layer in mlp(input_shape, outputs, self.hidden, self.dropout):
            layers += (
                [nn.BatchNorm1d(next(widths)), layer] if isinstance(layer, nn.ReLU) else [layer]
            )
        return nn.Sequential(*layers)


class CnnModel(GeneralModel):
    """Convolutions that keep the size, each pooled by two. Flat inputs are convolved in 1-D."""

    channels: Annotated[Widths, Field(min_length=1)] = [8, 16]  # noqa: RUF012
    kernel: Count = 3
    hidden: Widths = [64]  # noqa: RUF012
    dropout: BelowOne = 0.0

    @property
    def label(self) -> str:
        return f"cnn {self.channels} {self.hidden}"

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        if len(input_shape) > 3:
            raise InputError(f"model=cnn takes samples of up to three axes, not {input_shape}.")
        layers: list[nn.Module] = []
        if channels_last(input_shape):
            layers.append(ChannelsFirst())
        elif len(input_shape) < 3:
            layers.append(nn.Unflatten(1, (1, input_shape[0])))
        maps = self._maps(input_shape)
        conv, pool = (nn.Conv2d, nn.MaxPool2d) if len(maps[0]) == 3 else (nn.Conv1d, nn.MaxPool1d)
        for before, after in pairwise(maps):
            layers.append(conv(before[0], after[0], self.kernel, padding="same"))
            layers += [pool(2, ceil_mode=True), nn.ReLU()]
        return nn.Sequential(*layers, *mlp(maps[-1], outputs, self.hidden, self.dropout))

    def sizes(self, input_shape: Shape, outputs: int) -> tuple[int, int]:
        maps = self._maps(input_shape)
        weights, activations = _dense_sizes(math.prod(maps[-1]), *self.hidden, outputs)
        for (channels, *sides), (next_channels, *_) in pairwise(maps):
            weights += channels * next_channels * self.kernel ** len(sides)
            activations += next_channels * math.prod(sides)
        return weights, activations

    def _maps(self, shape: Shape) -> list[Shape]:
        """Return the shape of the input, and of each pooled map, with the channels first."""
        shape = (shape[2], *shape[:2]) if channels_last(shape) else shape
        maps = [shape if len(shape) > 2 else (1, *shape)]
        for channels in self.channels:
            maps.append((channels, *(math.ceil(side / 2) for side in maps[-1][1:])))
        return maps


def _member(keys: Any) -> Any:
    if not isinstance(keys, dict):
        return keys
    name = keys.get("name")
    kind = catalog.class_of("model", name) if name in catalog.names("model") else None
    if kind is None or kind.task or kind is MixedModel:
        raise ValueError("should be a single model with a name, such as {name: mlp}")
    return kind.model_validate(keys)


class MixedModel(ModelChoice):
    members: Annotated[list[Annotated[ModelChoice, BeforeValidator(_member)]], Field(min_length=1)]

    def parts(self) -> Sequence[ModelChoice]:
        return self.members


def _dense_sizes(*widths: int) -> tuple[int, int]:
    return sum(a * b for a, b in pairwise(widths)), sum(widths[1:])


class ChannelsFirst(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.movedim(-1, 1)
