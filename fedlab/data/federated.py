"""Data as the clients hold it."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedlab.data.dataset import Column, Indices
from fedlab.data.preprocessing import Profile


@dataclass(frozen=True)
class Shards:
    """One split. Client c owns the `sizes[c]` rows from `starts[c]` on."""

    x: Tensor
    y: Tensor
    sizes: Indices

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum(self.sizes) - self.sizes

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

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.splits["train"].x.shape[1:])

    @property
    def sizes(self) -> dict[str, Indices]:
        return {split: shards.sizes for split, shards in self.splits.items()}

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
            if profile.target:
                y = (y - profile.target.mean) / profile.target.spread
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
        ends = [shards.x.aminmax() for shards in self.splits.values() if len(shards.x)]
        return min(float(low) for low, _ in ends), max(float(high) for _, high in ends)

    def fingerprint(self, *, floats: bool = True) -> str:
        """Changes if any sample, label or owner does. Without `floats`, it leaves those out."""
        checksum = zlib.crc32(repr((self.classes, self.raw_columns)).encode())
        for shards in self.splits.values():
            for array in (shards.x.cpu().numpy(), shards.y.cpu().numpy(), shards.sizes):
                counted = array if floats or array.dtype.kind != "f" else np.array(array.shape)
                checksum = zlib.crc32(np.ascontiguousarray(counted).data, checksum)
        return f"{checksum:08x}"

    def sketch(self) -> list[list[float]]:
        """For each array of floats, its norm and a few projections, in which every entry counts."""
        arrays = (each for shards in self.splits.values() for each in (shards.x, shards.y))
        return [_sketch(each) for each in arrays if each.is_floating_point() and each.numel()]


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
    """From one block of samples per client."""
    return Shards(torch.cat(inputs), torch.cat(targets), np.array([len(x) for x in inputs]))


def count_classes(labels: Indices, owners: Indices, classes: int, clients: int) -> Indices:
    cells = np.bincount(labels * clients + owners, minlength=classes * clients)
    return cells.reshape(classes, clients)
