"""A small causal transformer over bytes."""

from typing import Any, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from centralized.modular_experts.expert import BYTES, Expert, ExpertChoice
from fedlab.config.schema import Count
from fedlab.models.build import Shape


class TransformerModel(ExpertChoice):
    width: Count = 48
    layers: Count = 2
    heads: Count = 4

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError("model.width should be a multiple of model.heads")
        return self

    @property
    def label(self) -> str:
        return f"transformer {self.layers}x{self.width}"

    def build(self, input_shape: Shape, outputs: int) -> Expert:
        return TransformerExpert(self, input_shape[0])

    def sizes(self, input_shape: Shape, outputs: int) -> tuple[int, int]:
        return 12 * self.layers * self.width**2, 8 * self.layers * self.width * input_shape[0]


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Tensor, past: Tensor | None = None, position: int = 0) -> Tensor:
        """With `past` [2, sequences, heads, length, .], `hidden` is the one token at `position`."""
        projected = self.project(hidden).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, memory = projected[0], projected[1:]
        if past is not None:
            past[:, :, :, position] = memory[:, :, :, 0]
            memory = past[:, :, :, : position + 1]
        attended = F.scaled_dot_product_attention(
            query, memory[0], memory[1], is_causal=past is None
        )
        hidden = hidden + self.merge(attended.transpose(1, 2).flatten(2))
        return hidden + self.feed(hidden)


class TransformerExpert(Expert):
    def __init__(self, options: TransformerModel, length: int, symbols: int = BYTES) -> None:
        super().__init__()
        self.options, self._start = options, symbols
        self.tokens = nn.Embedding(symbols + 1, options.width)
        nn.init.normal_(self.tokens.weight, std=0.1)
        self.positions = nn.Parameter(0.1 * torch.randn(length, options.width))
        self.blocks = nn.ModuleList(
            _Block(options.width, options.heads) for _ in range(options.layers)
        )
        self.output = nn.Sequential(nn.LayerNorm(options.width), nn.Linear(options.width, symbols))

    def forward(self, x: Tensor) -> Tensor:
        hidden = (
            self.tokens(F.pad(x[:, :-1], (1, 0), value=self._start)) + self.positions[: x.shape[1]]
        )
        for block in self.blocks:
            hidden = block(hidden)
        return self.output(hidden).log_softmax(-1).gather(-1, x[..., None])[..., 0]

    def next_token(self, prefix: Tensor, cache: Any) -> tuple[Tensor, Any]:
        (count, position), options = prefix.shape, self.options
        if cache is None:
            shape = (count, options.heads, len(self.positions), options.width // options.heads)
            cache = self.positions.new_empty(options.layers, 2, *shape)
        last = F.pad(prefix, (1, 0), value=self._start)[:, -1:]
        hidden = self.tokens(last) + self.positions[position]
        for block, past in zip(self.blocks, cache):
            hidden = block(hidden, past, position)
        return self.output(hidden[:, 0]).log_softmax(-1), cache
