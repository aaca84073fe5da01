"""A stack of clients in one round: their data, their randomness and their models."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedlab.cancellation import stop_if_cancelled
from fedlab.data.federated import FederatedData
from fedlab.payload import Clients, Tensors, first_rows, on_device
from fedlab.randomness import Stream
from fedlab.stacking.model import Model, Network

READ_BATCH = 256  # for passes that do not train; fixed, because attacks draw noise per batch


@dataclass(frozen=True)
class Batch:
    """One batch for each of the cohort's first `len(batch)` clients, padded to one width."""

    x: Tensor  # [clients, samples, ...]
    y: Tensor
    mask: Tensor  # which samples are real
    counts: Tensor  # how many are
    rng: Stream

    def __len__(self) -> int:
        return self.x.shape[0]

    def shares(self, dtype: torch.dtype) -> Tensor:
        """Each sample's weight in its client's mean."""
        return self.mask / self.counts.clamp(min=1).to(dtype).unsqueeze(1)

    def mean(self, values: Tensor) -> Tensor:
        """Each client's mean of `values` [clients, ..., samples] over its real samples."""
        shares = self.shares(values.dtype)
        return (values * shares.view(len(self), *[1] * (values.ndim - 2), -1)).sum(-1)

    def view_of(self, model: Model, *, training: bool = False) -> Model:
        """The models of this batch's clients. Their weights are views, not copies."""
        return Model(model.network, first_rows(model.weights, len(self)), self.rng, training)


@dataclass(frozen=True)
class Cohort:
    """Clients of one architecture. For training they come largest first, so that those which
    still have a batch are always the first few.
    """

    clients: Clients
    round: int
    seed: int
    data: FederatedData
    network: Network

    def __len__(self) -> int:
        return len(self.clients)

    @cached_property
    def rng(self) -> Stream:
        return Stream.of(self.seed, self.round, self.clients)

    def sizes(self, split: str = "train") -> Tensor:
        return torch.from_numpy(self.data.splits[split].sizes[self.clients])

    def model(self, weights: Tensors) -> Model:
        """The clients' models, from weights that are already stacked."""
        return Model(self.network, weights, self.rng)

    def shared_model(self, weights: Tensors) -> Model:
        """One model for all, to read only."""
        return self.model({name: w.expand(len(self), *w.shape) for name, w in weights.items()})

    def copies(self, weights: Tensors) -> Model:
        """A copy of one model for each client to train."""
        return self.model(
            {name: w.new_empty(len(self), *w.shape).copy_(w) for name, w in weights.items()}
        )

    def batches(
        self, split: str, size: int | None = READ_BATCH, *, epoch: int = 0, shuffle: bool = False
    ) -> Iterator[Batch]:
        """One pass over a split. A client's last short batch is kept; None is one full batch."""
        shards = self.data.splits[split]
        sizes, device = shards.sizes[self.clients], shards.x.device
        longest = int(sizes.max())
        rng = self.rng.child(split, epoch)
        real = np.arange(longest) < sizes[:, None]
        order = np.arange(longest)
        if shuffle:
            keys = rng.child("order").bits(longest)
            order = np.argsort(np.where(real, keys, np.iinfo(np.uint64).max), axis=1)
        # Padding repeats a client's own first sample, so that it brings in no foreign NaN.
        starts = np.minimum(shards.starts[self.clients], len(shards.y) - 1)
        rows = starts[:, None] + np.where(real, order, 0)

        size = size or max(longest, 1)
        for step, first in enumerate(range(0, longest, size)):
            stop_if_cancelled()
            # In NumPy, whose small operations are cheaper than torch's and keep the GIL.
            counts = np.minimum(np.maximum(sizes - first, 0), size)
            active = int(counts.nonzero()[0][-1]) + 1
            mask = real[:active, first : first + size]
            index = on_device(rows[:active, first : first + size].ravel(), device)
            x, y = (
                values.index_select(0, index).view(*mask.shape, *values.shape[1:])
                for values in (shards.x, shards.y)
            )
            own = rng[:active].child(step)
            yield Batch(x, y, on_device(mask, device), on_device(counts[:active], device), own)
