"""A stack of clients in one round: their data, their randomness and their models."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.core import global_rng
from fedlab.core.payload import Clients, Tensors, first_rows, on_device
from fedlab.core.randomness import Stream
from fedlab.data.federated import FederatedData, Shards
from fedlab.stacking.model import Model, Network
from fedlab.support.cancellation import stop_if_cancelled
from fedlab.support.errors import listing

READ_BATCH = 256  # for passes that do not train; fixed, because attacks draw noise per batch
_READ_NUMBERS = 1 << 22  # in such a batch of a user's Dataset or of a task with large outputs


@dataclass(frozen=True)
class Batch:
    """One batch for each of the cohort's first `len(batch)` clients, padded to one width."""

    x: Tensor  # [clients, samples, ...]
    y: Tensor
    shares: Tensor  # each sample's weight in its client's mean, and 0 for padding
    counts: Tensor  # how many samples are real
    rng: Stream
    class_weights: Tensor | None = None  # [clients, classes], under train.class_weights
    sizes: Clients | None = None  # `counts` again, to be read without waiting for a GPU
    round: int = 0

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
        weights = first_rows(model.weights, len(self))
        return Model(model.network, weights, self.rng, training, counts=self.sizes)

    def first(self, clients: int) -> Batch:
        """Return the batches of the first few clients."""
        parts = {name: getattr(self, name) for name in self.__dataclass_fields__.keys() - {"round"}}
        return replace(self, **{name: v[:clients] for name, v in parts.items() if v is not None})


class Plan(NamedTuple):
    """A batch that has not been read yet."""

    rows: Clients
    shares: NDArray[np.floating]
    counts: Clients
    rng: Stream


class _TrainingSplits(dict[str, Shards]):
    def __missing__(self, split: str) -> Shards:
        raise LookupError(
            f'training cannot read the split "{split}", only {listing(self)}; '
            "test samples are for scoring alone"
        )


def without_test(data: FederatedData) -> FederatedData:
    splits = {name: shards for name, shards in data.splits.items() if name != "test"}
    return replace(data, splits=_TrainingSplits(splits))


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
    # Filled in by a user's own training loop, whose steps cannot be known beforehand.
    steps_taken: list[int] = field(default_factory=list, repr=False)
    private_training: Any = field(default=None, repr=False)  # has the samples, if `data` is sealed

    def __len__(self) -> int:
        return len(self.clients)

    @cached_property
    def rng(self) -> Stream:
        return Stream.of(self.seed, self.round, self.clients)

    def without_test(self) -> Cohort:
        """Return the cohort as training sees it, with no way to reach a test sample."""
        if isinstance(self.data.splits, _TrainingSplits):
            return self
        return replace(self, data=without_test(self.data))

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
        self, split: str, size: int | None = 0, *, epoch: int = 0, shuffle: bool = False
    ) -> Iterator[Batch]:
        """One pass over a split. A client's last short batch is kept.

        A `size` of None is one full batch, and the default is one that suits reading.
        """
        shards = self.data.splits[split]
        size = self._read_size(shards) if size == 0 else size
        return self._read(shards, self._epoch(shards, self.rng.child(split, epoch), size, shuffle))

    def steps(self, count: int, size: int | None, shuffle: bool, skip: int = 0) -> Iterator[Batch]:
        """`count` training batches for each client, from as many of its epochs as that takes."""
        plans = self.step_plans(range(skip, skip + count), size, shuffle)
        return self._read(self.data.splits["train"], plans)

    def epoch_rows(self, epoch: int, shuffle: bool) -> Clients:
        """Return each client's training rows in the order in which `batches` takes them."""
        return self._rows(self.data.splits["train"], self.rng.child("train", epoch), shuffle)[0]

    def _read_size(self, shards: Shards) -> int:
        if shards.is_in_memory and self.data.layout is None:
            return READ_BATCH
        numbers = math.prod(shards.shape) + math.prod(self.network.architecture.form.shape)
        return min(READ_BATCH, max(1, _READ_NUMBERS // numbers))

    def _rows(self, shards: Shards, rng: Stream, shuffle: bool) -> tuple[Clients, NDArray[np.bool]]:
        """Return each client's rows in the order of one epoch, and which of them are real."""
        sizes = shards.sizes[self.clients]
        order = np.arange(sizes.max())
        real = order < sizes[:, None]
        if shuffle:
            keys = rng.child("order").bits(len(order))
            order = np.argsort(np.where(real, keys, np.iinfo(np.uint64).max), axis=1)
        # Padding repeats a client's own first sample, so that it brings in no foreign NaN.
        starts = np.minimum(shards.starts[self.clients], len(shards.y) - 1)
        return starts[:, None] + np.where(real, order, 0), real

    def _epoch(
        self, shards: Shards, rng: Stream, size: int | None, shuffle: bool
    ) -> Iterator[Plan]:
        sizes, (rows, real) = shards.sizes[self.clients], self._rows(shards, rng, shuffle)
        # Tables for the whole pass, because a small step's time is that of its calls into torch.
        longest = rows.shape[1]
        size = min(size or longest, longest) or 1
        firsts = np.arange(0, longest, size)
        counts = np.clip(sizes - firsts[:, None], 0, size)
        per_sample = np.repeat(1 / np.maximum(counts, 1).T, size, axis=1)[:, :longest]
        shares = (real * per_sample).astype(_float_type(shards))
        actives = np.where(counts > 0, np.arange(1, len(sizes) + 1), 0).max(1, initial=0)
        for step, (first, active) in enumerate(zip(firsts.tolist(), actives.tolist())):
            these = slice(active), slice(first, first + size)
            yield Plan(rows[these], shares[these], counts[step, :active], rng[:active].child(step))

    def step_plans(self, steps: range, size: int | None, shuffle: bool) -> Iterator[Plan]:
        """Yield the batches of `steps` before they are read."""
        shards, used = self.data.splits["train"], self.usable_samples(size)
        if not (active := int(np.flatnonzero(used).max(initial=-1)) + 1):
            return
        used, size = used[:active], size or int(used.max())
        per_epoch = np.maximum(-(-used // size), 1)
        # Unshuffled, a round goes on where the last one stopped, or it would repeat its samples.
        done, rows = (
            0 if shuffle else len(steps) * (self.round - 1),
            self._rows(shards, self.rng, False)[0],
        )
        for step in steps:
            epochs, places = np.divmod(done + step, per_epoch)
            begins = (places == 0) | (step == steps.start)
            for epoch in np.unique(epochs[begins]).tolist() if shuffle else ():
                anew = np.flatnonzero(begins & (epochs == epoch))
                rows[anew] = self._rows(shards, self.rng.child("train", epoch), True)[0][anew]
            counts = np.minimum(used - places * size, size)
            real = np.arange(counts.max()) < counts[:, None]
            columns = (places * size)[:, None] + real * np.arange(counts.max())
            shares = (real / np.maximum(counts, 1)[:, None]).astype(_float_type(shards))
            chosen = np.take_along_axis(rows[:active], columns, 1)
            yield Plan(chosen, shares, counts, self.rng[:active].child("steps", step))

    def usable_samples(self, size: int | None) -> Clients:
        """Return each client's training samples, less a last batch too small for its statistics."""
        sizes = self.data.splits["train"].sizes[self.clients]
        last = sizes % size if size else sizes
        return sizes - last * (last < self.network.architecture.min_batch)

    def _read(self, shards: Shards, plans: Iterator[Plan]) -> Iterator[Batch]:
        device = shards.x.device

        def read(plan: Plan) -> Batch:
            stop_if_cancelled()
            x, y = shards.gather(plan.rows, plan.counts, plan.rng)
            shares, counts = on_device(plan.shares, device), on_device(plan.counts, device)
            return Batch(x, y, shares, counts, plan.rng, sizes=plan.counts, round=self.round)

        if shards.prefetches(holds_the_generators=global_rng.is_held()):
            return _prefetched(read, plans)
        return map(read, plans)


def _float_type(shards: Shards) -> str:
    return "f4" if shards.x.dtype == torch.float32 else "f8"


def _prefetched(read: Callable[[Plan], Batch], plans: Iterator[Plan]) -> Iterator[Batch]:
    """Read each batch on another thread while the one before it is used."""
    if (first := next(plans, None)) is None:
        return
    batch = read(first)
    reader = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,))
    try:
        for plan in plans:
            coming = reader.submit(read, plan)
            yield batch
            stop_if_cancelled()
            batch = coming.result()
        yield batch
    finally:
        reader.shutdown(wait=False)
