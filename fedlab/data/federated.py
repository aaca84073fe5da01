"""Data as the clients hold it."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fedlab.core.payload import on_device
from fedlab.core.randomness import Stream
from fedlab.data.preprocessing import Profile
from fedlab.readers import hashing
from fedlab.readers.dataset import Column, Hashes, Indices
from fedlab.readers.layout import SampleLayout

_ROUNDING = 1e-5  # of an array's norm, since whitening amplifies float32's


@dataclass(frozen=True)
class Shards:
    """The store of one split. Client c owns the `sizes[c]` rows from `starts[c]` on.

    Training and scoring reach the inputs through `gather` alone.
    """

    is_in_memory: ClassVar[bool] = True  # whether `x` holds the samples themselves
    x: Tensor
    y: Tensor
    sizes: Indices
    # What has been worked out about single clients, such as their class weights.
    memo: dict[Any, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def like(self) -> Tensor:
        """An empty tensor of the inputs' type and device."""
        return self.x.new_empty(0)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one sample's inputs."""
        return tuple(self.x.shape[1:])

    def ends(self) -> Tensor:
        """Return each sample's lowest and highest input."""
        return torch.stack(self.x.flatten(1).aminmax(dim=1), 1)

    def value_range(self) -> Tensor:
        return torch.stack((self.x if self.is_in_memory else self.ends()).aminmax())

    @property
    def has_fractions(self) -> bool:
        return bool(self.x.frac().any())

    def taken(self, rows: Indices, sizes: Indices) -> "Shards":
        """Return a store of these rows, which the clients own in these numbers."""
        return Shards(*self.gather(rows), sizes)

    def in_memory(self) -> "Shards":
        """Return a store whose `x` holds the samples themselves."""
        return self

    def prefetches(self, holds_the_generators: bool) -> bool:
        """Return whether another thread should read the next batch."""
        return False

    def gather(
        self, rows: Indices, counts: Indices | None = None, rng: Stream | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the inputs and the targets of `rows`, with its shape as their first axes.

        For `rows` [clients, samples], `counts` says how many of each client's are no padding, and
        `rng` seeds the random transforms of a user's Dataset.
        """
        index = on_device(rows.ravel(), self.x.device)
        x, y = self.x.index_select(0, index), self.y.index_select(0, index)
        return x.view(*rows.shape, *x.shape[1:]), y.view(*rows.shape, *y.shape[1:])

    def inputs_of(self, client: int) -> Tensor:
        return self.gather(self.starts[client] + np.arange(self.sizes[client]))[0]

    def class_counts(self, classes: int) -> Indices:
        """How many samples of each class each client has, as [classes, clients]."""
        owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return count_classes(self.y.cpu().numpy(), owners, classes, len(self.sizes))


@dataclass(frozen=True)
class FederatedData:
    splits: dict[str, Shards]  # "train" and "test", and others such as "val"
    classes: list[str]  # empty if the targets are values, or the data is text
    clients: list[str]
    partition: str
    notes: list[str]  # what the user should know about how the data was read and dealt
    idle_keys: dict[str, str] = field(default_factory=dict)  # with the reason for each
    profile: Profile | None = None  # of a table's training rows
    raw_columns: list[Column] | None = None  # for as long as `x` holds a table's own cells
    from_images: bool = False
    test_set: str = ""  # a digest of the test samples, whoever holds them; empty if unknown
    regrouped: bool = False  # whether groups, copies or identifiers changed the split or the inputs
    group_size: float = 1.0  # the mean, over the test samples, of the size of each one's group
    is_public: bool = False  # whether `classes` and `profile` come from data.schema alone
    layout: SampleLayout | None = None
    checksum: str = ""  # of a user's Datasets, which no file's checksum covers
    # For each split, hashes of what `x` does not show: the samples as read, and their groups.
    read_hashes: dict[str, list[Any]] = field(default_factory=dict, repr=False)
    unpooled_sizes: list[int] | None = None  # each client's training samples before `pooled`
    # For each split, the number of each row's group, if the data names groups.
    groups: dict[str, list[int]] = field(default_factory=dict, repr=False)

    @property
    def task(self) -> str:
        """The name of the task that this data poses to a general model."""
        return posed_task(self.classes, self.layout)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.splits["train"].shape

    @property
    def sizes(self) -> dict[str, Indices]:
        return {split: shards.sizes for split, shards in self.splits.items()}

    def identities(self, split: str) -> list[Hashes]:
        """Return each kind of hash by which other data may show that it has a sample too."""
        shards, hashes = self.splits[split], self.read_hashes.get(split, [])
        if shards.is_in_memory and not (self.profile and self.profile.features) and len(shards.y):
            return [*hashes, hashing.of_rows(shards.x.cpu().numpy())]
        return hashes

    def in_memory(self) -> "FederatedData":
        """For code that needs all samples at once. Any random transform is drawn once."""
        return replace(self, splits={name: each.in_memory() for name, each in self.splits.items()})

    def pooled(self) -> "FederatedData":
        """Return the data with all training samples at the first client."""
        train = self.splits["train"]
        if not train.sizes[1:].any():
            return self
        sizes = len(train.y) * (np.arange(len(self.clients)) == 0)
        splits = self.splits | {"train": replace(train, sizes=sizes)}
        return replace(self, splits=splits, unpooled_sizes=train.sizes.tolist())

    def unpooled(self) -> "FederatedData":
        """Return the data with each training sample at the client to whom it was dealt."""
        if not self.unpooled_sizes:
            return self
        train = replace(self.splits["train"], sizes=np.array(self.unpooled_sizes))
        return replace(self, splits=self.splits | {"train": train}, unpooled_sizes=None)

    def with_classes(self, classes: list[str]) -> "FederatedData":
        """Labels as positions in `classes`, which holds this data's own and perhaps more."""
        if classes == self.classes:
            return self
        places = self.splits["train"].y.new_tensor([classes.index(name) for name in self.classes])
        splits = {
            split: replace(shards, y=places[shards.y]) for split, shards in self.splits.items()
        }
        return replace(self, splits=splits, classes=classes)

    def preprocessed(self, profile: Profile, dtype: str) -> "FederatedData":
        assert self.raw_columns is not None
        splits = {}
        for split, shards in self.splits.items():
            x = profile.transform(self.raw_columns, shards.x.cpu().numpy(), dtype)
            inputs, y = torch.from_numpy(x).to(shards.x.device), shards.y
            if profile.standard_units:
                means, spreads = y.new_tensor(profile.standard_units).T
                y = (y - means) / spreads
                if split == "train":
                    y = torch.from_numpy(profile.training_targets(y.cpu().numpy())).to(y)
            splits[split] = Shards(
                inputs, y.to(inputs) if y.is_floating_point() else y, shards.sizes
            )
        return replace(self, splits=splits, profile=profile, raw_columns=None)

    def in_order_of(self, profile: Profile) -> "FederatedData":
        """Measurements stay as they are, but with their columns as all nodes have them."""
        assert self.profile is not None
        places = [self.profile.inputs.index(name) for name in profile.inputs]
        splits = {name: replace(s, x=s.x[..., places]) for name, s in self.splits.items()}
        return replace(self, splits=splits, profile=profile)

    def value_range(self) -> tuple[float, float]:
        ranges = torch.stack([each.value_range() for each in self.splits.values() if len(each.y)])
        return float(ranges.min()), float(ranges.max())

    def fingerprint(self, *, floats: bool = True) -> str:
        """Changes if any sample, label or owner does. Without `floats`, it leaves those out."""
        checksum = zlib.crc32(repr((self.classes, self.raw_columns)).encode())
        for shards in self.splits.values():
            # Release 0.1.0 had 0.0 for a table's empty cell, and -0.0 + 0 is that.
            x = shards.x + 0 if self.profile and shards.x.ndim == 2 else shards.x
            for array in (x.cpu().numpy(), shards.y.cpu().numpy(), shards.sizes):
                counted = array if floats or array.dtype.kind != "f" else np.array(array.shape)
                checksum = zlib.crc32(np.ascontiguousarray(counted).data, checksum)
        return f"{checksum:08x}"

    def sketch(self) -> list[list[float]]:
        """For each array of floats, its norm and a few projections, in which every entry counts."""
        arrays = (each for shards in self.splits.values() for each in (shards.x, shards.y))
        return [_sketch(each) for each in arrays if each.is_floating_point() and each.numel()]


def posed_task(classes: list[str], layout: SampleLayout | None) -> str:
    return layout.task if layout else "classification" if classes else "regression"


def differ_by_rounding(first: list[list[float]], second: list[list[float]]) -> bool:
    """Return whether two `sketch`es of data that is otherwise the same are this close."""
    return all(np.allclose(a, b, rtol=0, atol=_ROUNDING * a[0]) for a, b in zip(first, second))


def _sketch(array: Tensor) -> list[float]:
    def waves(count: int) -> Tensor:
        return (torch.arange(count).double()[:, None] * torch.tensor([1, 2**0.5, 3**0.5])).cos()

    rows = array.reshape(len(array), -1)
    across, size = waves(rows.shape[1]), 2**18 // rows.shape[1] + 1
    squares, sums = 0.0, torch.zeros(3, dtype=torch.float64)
    for block, down in zip(rows.split(size), waves(len(rows)).split(size)):
        values = block.cpu().double().nan_to_num()
        squares += float(values.square().sum())
        sums += (values @ across * down).sum(0)
    return [squares**0.5, *sums.tolist()]


def shards_of(inputs: list[Tensor], targets: list[Tensor]) -> Shards:
    """Return a split, given one block of samples for each client."""
    return Shards(torch.cat(inputs), torch.cat(targets), np.array([len(x) for x in inputs]))


def count_classes(labels: Indices, owners: Indices, classes: int, clients: int) -> Indices:
    cells = np.bincount(labels * clients + owners, minlength=classes * clients)
    return cells.reshape(classes, clients)
