"""A split whose samples are read when a batch needs them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.core.memory import require_memory
from fedlab.core.payload import on_device
from fedlab.core.randomness import Stream
from fedlab.data.federated import Shards
from fedlab.readers.dataset import Indices, Reader


@dataclass(frozen=True)
class LazyShards(Shards):
    """`x` holds a sketch of each sample. So does `y`, of targets that are too large to keep."""

    is_in_memory = False
    reader: Reader
    items: Indices  # each row's number in the reader
    extremes: Tensor
    as_inputs: Callable[[NDArray[Any]], Tensor]
    target_shape: tuple[int, ...] | None  # if the targets come from the reader too

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.as_inputs(np.zeros((0, *self.reader.shape))).shape[1:])

    def ends(self) -> Tensor:
        return self.extremes

    @property
    def has_fractions(self) -> bool:
        return bool(self.extremes.frac().any())

    def taken(self, rows: Indices, sizes: Indices) -> Shards:
        kept = {name: getattr(self, name)[rows] for name in ("x", "y", "items", "extremes")}
        return replace(self, sizes=sizes, **kept)

    def in_memory(self) -> Shards:
        numbers = len(self.y) * math.prod(self.shape)
        require_memory(numbers * self.x.itemsize, f"Holding {len(self.y):,} samples in memory")
        return Shards(*self.gather(np.arange(len(self.y))), self.sizes)

    def prefetches(self, holds_the_generators: bool) -> bool:
        return not (holds_the_generators and self.reader.is_exclusive)

    def gather(
        self, rows: Indices, counts: Indices | None = None, rng: Stream | None = None
    ) -> tuple[Tensor, Tensor]:
        by_client = np.atleast_2d(rows)
        x = torch.zeros(*by_client.shape, *self.shape, dtype=self.x.dtype)
        y = self.y[on_device(by_client, self.y.device)]
        if self.target_shape is not None:
            y = torch.zeros(*by_client.shape, *self.target_shape, dtype=y.dtype)
        # One client at a time, so that its random transforms do not depend on its stack.
        for client, own in enumerate(by_client):
            if count := len(own) if counts is None else counts[client]:
                seed = 0 if rng is None else rng[client : client + 1].child("items").seed()
                inputs, targets = self.reader.read(self.items[own[:count]], seed)
                x[client, :count] = self.as_inputs(inputs)
                x[client, count:] = x[client, 0]
                if self.target_shape is not None:
                    y[client, :count] = torch.as_tensor(targets).view(count, *self.target_shape)
        x, y = x.to(self.x.device), y.to(self.x.device)
        return (x, y) if rows.ndim > 1 else (x[0], y[0])
