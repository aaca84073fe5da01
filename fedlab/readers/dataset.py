"""A data set as it is read, before it is dealt out to clients."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.layout import SampleLayout
from fedlab.readers.targets import TargetFacts

Indices = NDArray[np.int64]
Hashes = NDArray[np.uint64]


class Column(NamedTuple):
    """A table's column. In `x` a category is its position here, and a missing number is NaN."""

    name: str
    categories: list[str] | None  # "" is a missing one


class Texts(NamedTuple):
    """The rows of a table of texts. Until they are tokens, `Samples.x` holds positions in these."""

    inputs: list[str]
    answers: list[str] | None  # None if the rows have labels, and empty texts if they have neither
    places: list[str]  # for messages


class Reader(ABC):
    """Samples that stay on disk, or in the user's Dataset, until they are needed."""

    shape: tuple[int, ...]  # of one sample's inputs
    draws = False  # whether it draws from the global random generators
    is_exclusive = False  # whether it holds the lock of those generators while it reads
    is_repeatable = True  # whether one seed always gives the same samples

    @abstractmethod
    def read(self, items: Indices, seed: int) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """Return the inputs of these items, and their targets if it holds those too."""

    @abstractmethod
    def place(self, item: int) -> str:
        """Return where an item is, for a message."""

    def survey(self, items: Indices) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """Read items for the first time, in a way that gives equal items equal values."""
        return self.read(items, 0)


@dataclass(frozen=True)
class Samples:
    x: NDArray[Any]  # with a `reader`, only a short sketch of each sample
    y: Indices  # positions in Dataset.classes
    client: Indices | None = None  # positions in Dataset.clients
    values: NDArray[Any] | None = None  # targets that are no classes; `y` is then all zero
    group: Hashes | None = None  # of the name of each sample's group; 0 if it has none
    time: NDArray[np.float64] | None = None
    content: Hashes | None = None  # of a table's whole row, whichever columns are inputs
    reader: Reader | None = None
    item: Indices | None = None  # each sample's number in the reader
    ends: NDArray[np.float64] | None = None  # each sample's lowest and highest input
    reads_targets: bool = False  # whether training takes the targets from the reader too
    facts: TargetFacts | None = None  # of the reader's targets

    @property
    def shape(self) -> tuple[int, ...]:
        return self.reader.shape if self.reader else self.x.shape[1:]

    def __getitem__(self, rows: Any) -> "Samples":
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)


@dataclass(frozen=True)
class Dataset:
    train: Samples
    test: Samples | None
    classes: list[str]
    clients: list[str] | None = None
    scale: float = 1.0  # inputs are divided by this, once they are cut down to size
    columns: list[Column] | None = None  # if it is a table
    idle_keys: dict[str, str] = field(default_factory=dict)
    grouped_by: str = "group"  # what messages call a sample's group
    had_identifiers: bool = False  # which are not among the inputs
    layout: SampleLayout | None = None  # if a task has yet to interpret `values`
    overlap: int = 0  # how many later samples share a part of each, as sliding windows do
    texts: Texts | None = None
    copies: Indices | None = None  # if the reader knows them: see `Splitter._copies`
    notes: list[str] = field(default_factory=list)  # of the task that posed it

    @property
    def has_classes(self) -> bool:
        return self.train.values is None and self.classes != [""]

    def checksum(self) -> str:
        """Changes if a sample, its target or its client does, however the data is split later."""
        parts = (each for each in (self.train, self.test) if each)
        arrays = (
            a for part in parts for a in (part.x, part.y, part.values, part.client) if a is not None
        )
        return (
            f"{reduce(lambda sum, a: zlib.crc32(np.ascontiguousarray(a).data, sum), arrays, 0):08x}"
        )


@dataclass(frozen=True)
class OwnData:
    """One client's file, on a machine that has nobody else's."""

    path: Path
    client: int
    clients: int
    test_file: Path | None = None
    encoding: str | None = None
    columns: tuple[str, ...] | None = None  # all that its owner's policy lets a run read
    group: str | None = None
