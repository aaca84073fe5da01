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
    shares: Tensor  # each sample's weight in its client's mean, and 0 for padding
    counts: Tensor  # how many samples are real
    rng: Stream

    def __len__(self) -> int:
        return self.x.shape[0]

    @cached_property
    def mask(self) -> Tensor:
        """Which samples are real."""
        return self.shares > 0

    def mean(self, values: Tensor) -> Tensor:
        """Each client's mean of `values` [clients, ..., samples] over its real samples."""
        shares = self.shares.view(len(self), *[1] * (values.ndim - 2), -1)
        return (values * shares).sum(-1)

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

        # Tables for the whole pass, because a small step's time is that of its calls into torch.
        size = min(size or longest, longest) or 1
        firsts = np.arange(0, longest, size)
        counts = np.clip(sizes - firsts[:, None], 0, size)
        per_sample = np.repeat(1 / np.maximum(counts, 1).T, size, axis=1)[:, :longest]
        shares = (real * per_sample).astype("f4" if shards.x.dtype == torch.float32 else "f8")
        actives = np.where(counts > 0, np.arange(1, len(sizes) + 1), 0).max(1, initial=0)

        for step, (first, active) in enumerate(zip(firsts.tolist(), actives.tolist())):
            stop_if_cancelled()
            these = slice(active), slice(first, first + size)
            index, shape = on_device(rows[these].ravel(), device), rows[these].shape
            yield Batch(
                shards.x.index_select(0, index).view(*shape, *shards.x.shape[1:]),
                shards.y.index_select(0, index).view(*shape, *shards.y.shape[1:]),
                on_device(shares[these], device),
                on_device(counts[step, :active], device),
                rng[:active].child(step),
            )
