"""The choices of `partition`, by which training samples are dealt out to clients."""

import zlib
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from fedlab.config.schema import Count, NoBoolean, Partition, Positive
from fedlab.data import dealing, flower_datasets
from fedlab.readers.dataset import Indices, Samples
from fedlab.support.errors import InputError

_CLASSES_PER_CLIENT = 4


@dataclass(frozen=True)
class Selection:
    """Rows of a source and who owns each; the inputs are copied once, at the end."""

    source: Samples
    rows: Indices
    owners: Indices | None

    @classmethod
    def of(cls, source: Samples, rows: Indices, natural: bool) -> "Selection":
        return cls(
            source, rows, source.client[rows] if natural and source.client is not None else None
        )

    @property
    def digest(self) -> str:
        """The same for the same samples, whoever owns them and whichever inputs they have."""
        targets = self.source.y if self.source.values is None else self.source.values
        return f"{zlib.crc32(targets[self.rows].tobytes(), zlib.crc32(self.rows.tobytes())):08x}"

    @property
    def inputs(self) -> NDArray[Any]:
        return self.source.x[self.rows]

    @property
    def labels(self) -> Indices:
        return self.source.y[self.rows]

    def __getitem__(self, keep: NDArray[np.bool_]) -> "Selection":
        owners = None if self.owners is None else self.owners[keep]
        return Selection(self.source, self.rows[keep], owners)

    def at_most(self, count: int | None, rng: Generator) -> "Selection":
        return self if count is None else self[rng.permutation(len(self.rows)) < count]


@dataclass(frozen=True)
class Deal:
    """What a partition is given. Its notes for the user are appended to `notes`."""

    train: Selection
    test: Selection
    clients: int
    rng: Generator
    protocol: int
    notes: list[str]


class Iid(Partition):
    """Random shares of equal size. The other partitions extend it."""

    needs_classes: ClassVar[bool] = False

    def owners(self, deal: Deal) -> Indices:
        """Return each training sample's client, or -1 for a sample that nobody gets."""
        return dealing.iid(len(deal.train.rows), deal.clients, deal.rng)

    def owners_with_test(self, deal: Deal) -> tuple[Indices, Indices | None]:
        """Also return the test samples' clients, unless they follow the clients' classes."""
        return self.owners(deal), None


class Dirichlet(Iid):
    needs_classes = True

    alpha: Positive
    min_size: Count

    def owners(self, deal: Deal) -> Indices:
        labels = deal.train.labels
        owners, moved = dealing.dirichlet(labels, deal.clients, self.alpha, self.min_size, deal.rng)
        if moved:
            deal.notes.append(
                f"{moved} of {len(labels)} samples were moved after the Dirichlet draw, to give "
                f"every client at least {self.min_size}."
            )
        return owners


class ByClasses(Iid):
    needs_classes = True

    per_client: Count | None

    def owners(self, deal: Deal) -> Indices:
        count, clients = len(np.unique(deal.train.labels)), deal.clients
        least = -(-count // clients)
        per_client = self.per_client or max(least, min(_CLASSES_PER_CLIENT, count))
        if per_client < least and deal.protocol > 1:
            raise InputError(
                f"{clients} clients with partition.per_client={per_client} hold only "
                f"{clients * per_client} of the {count} classes. Raise it to {least}, or raise "
                "clients."
            )
        return dealing.by_classes(deal.train.labels, clients, per_client, deal.rng)


class ByQuantity(Iid):
    alpha: Positive
    min_size: Count

    def owners(self, deal: Deal) -> Indices:
        samples = len(deal.train.rows)
        return dealing.by_quantity(samples, deal.clients, self.alpha, self.min_size, deal.rng)


class ByFeatures(Iid):
    strength: Annotated[float, Field(ge=0, le=1), NoBoolean]

    def owners_with_test(self, deal: Deal) -> tuple[Indices, Indices]:
        both = [(each.inputs, each.labels) for each in (deal.train, deal.test)]
        train, test = dealing.by_features(both, deal.clients, self.strength, deal.rng)
        return train, test


class ByPartitioner(Iid):
    libraries = ("flwr-datasets",)

    partitioner: str

    def owners(self, deal: Deal) -> Indices:
        train, seed = deal.train, int(deal.rng.integers(2**32))
        targets = train.labels if train.source.values is None else train.source.values[train.rows]
        if targets.ndim > 1:
            raise InputError("Flower's partitioners need one label for each sample.")
        owners = flower_datasets.partition(self.partitioner, targets, deal.clients, seed)
        if unused := int((owners < 0).sum()):
            deal.notes.append(f"The partitioner gives {unused} training samples to no client.")
        return owners
