"""A U-Net and an LSTM, which have outputs for each pixel and for each token."""

import math
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from fedlab.config.schema import Config, Count, Widths
from fedlab.models.architecture import Architecture
from fedlab.models.build import Shape
from fedlab.models.weights import GeneralModel
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError
from fedlab.support.images import channels_last


class UNet(nn.Module):
    """Ronneberger et al. (2015), with padding, and with group norms, which suit small batches."""

    def __init__(self, shape: Shape, outputs: int, channels: list[int]) -> None:
        super().__init__()
        self._is_grey, self._channels_last = len(shape) == 2, channels_last(shape)
        first = 1 if self._is_grey else shape[-1 if self._channels_last else 0]
        self.down = nn.ModuleList(_block(*pair) for pair in pairwise([first, *channels]))
        self.up = nn.ModuleList(_block(deep + own, own) for deep, own in pairwise(channels[::-1]))
        self.head = nn.Conv2d(channels[0], outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = x[:, None] if self._is_grey else x.movedim(-1, 1) if self._channels_last else x
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(x := block(F.max_pool2d(x, 2, ceil_mode=True) if skips else x))
        for block, skip in zip(self.up, skips[-2::-1]):
            x = block(torch.cat([F.interpolate(x, skip.shape[2:]), skip], 1))
        return self.head(x)


def _block(before: int, after: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs in (before, after):
        layers.append(nn.Conv2d(inputs, after, 3, padding=1, bias=False))
        layers += [nn.GroupNorm(1, after), nn.ReLU()]
    return nn.Sequential(*layers)


class UNetModel(GeneralModel):
    is_positional = True

    channels: Annotated[Widths, Field(min_length=1)] = [8, 16, 32]  # noqa: RUF012

    @property
    def label(self) -> str:
        return f"unet {self.channels}"

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        return UNet(input_shape, outputs, self.channels)

    def sizes(self, input_shape: Shape, outputs: int) -> tuple[int, int]:
        pixels = math.prod(sorted(input_shape)[-2:])
        return 9 * sum(width**2 for width in self.channels), self.channels[0] * pixels

    def architecture(self, config: Config, samples: Tensor, layout: SampleLayout) -> Architecture:
        if len(layout.positions) != 2 or samples.ndim not in (3, 4):
            raise InputError("model=unet segments images, and the targets are no masks of images.")
        return super().architecture(config, samples, layout)


class Lstm(nn.Module):
    def __init__(self, tokens: int, embedding: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, embedding)
        self.lstm = nn.LSTM(embedding, width, layers, batch_first=True)
        self.head = nn.Linear(width, tokens)

    def forward(self, x: Tensor) -> Tensor:
        # An input that is never a target, such as a mark for the start, is embedded as zeros.
        is_known = x < self.head.out_features
        return self.head(self.lstm(self.embedding(x * is_known) * is_known[..., None])[0])


class LstmModel(GeneralModel):
    is_positional = True

    embedding: Count = 16
    width: Count = 128
    layers: Count = 1

    @property
    def label(self) -> str:
        return f"lstm {self.layers} x {self.width}"

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        return Lstm(outputs, self.embedding, self.width, self.layers)

    def sizes(self, input_shape: Shape, outputs: int) -> tuple[int, int]:
        return (4 * self.layers * self.width + outputs // input_shape[0]) * self.width, outputs

    def architecture(self, config: Config, samples: Tensor, layout: SampleLayout) -> Architecture:
        if not layout.is_causal:
            raise InputError("model=lstm predicts the next token. Set data.task=next_token.")
        return super().architecture(config, samples, layout)
