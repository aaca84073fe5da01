"""The base class of measures."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedlab.core.metrics import Metrics
from fedlab.core.pictures import Picture
from fedlab.stacking.model import Outputs
from fedlab.training.cohort import Batch

Rows = NDArray[np.float64]
MOST_NAMED = 20  # classes or targets that each get a score of their own
FEWEST_DRAWN = 5  # samples behind a point of a picture, so that it shows no single one
_MOST_BINS = 200


@dataclass(frozen=True)
class Seen:
    """One client's part of a held-out batch."""

    logits: Tensor  # [samples, positions, outputs]; a sample without pixels or tokens has one
    y: Tensor  # [samples, positions] of rival classes, and otherwise shaped as the logits
    counted: Tensor  # [samples, positions]: False where the label is the ignored one
    outputs: Outputs  # and `batch`: as a stack of one, without padding
    batch: Batch


@dataclass(frozen=True)
class Reports:
    """The rows that some clients have sent for one measure."""

    by_client: Mapping[int, Rows]
    are_personal: bool = False  # whether each client has scored a model of its own
    label_shares: Mapping[int, Rows] = field(default_factory=dict)  # of its training samples

    @property
    def rows(self) -> Rows:
        return np.concatenate(list(self.by_client.values()))

    def groups(self) -> list[Rows]:
        """Return the rows of each set of samples that shares one trivial predictor."""
        return list(self.by_client.values()) if self.are_personal else [self.rows]


class Measure(ABC):
    """A client turns its held-out samples into rows, and any clients' rows give their scores."""

    name = ""  # tells apart several measures of one class
    columns: ClassVar[int]
    directions: dict[str, bool | None] = {}  # its scores, and whether higher is better  # noqa: RUF012
    stays_on_nodes: ClassVar[bool] = False  # if so, its scores exist in a simulation only
    is_keyed: ClassVar[bool] = False  # whether a row begins with the number of a model's output
    adds_up: ClassVar[bool] = False  # whether `as_sums` holds all that its scores need
    needs_label_shares: ClassVar[bool] = False

    def key(self, split: str) -> str:
        """Return the name of its rows in a reply."""
        return f"{split}/{type(self).__name__.strip('_').lower()}/{self.name}".rstrip("/")

    @abstractmethod
    def take(self, seen: Seen) -> Any:
        """Return what to keep of one batch."""

    def rows(self, taken: list[Any]) -> Rows:
        return np.concatenate(taken)

    def told(self, rows: Rows, min_rows: int) -> tuple[Rows, bool]:
        """Return what may leave a real node, and whether that still covers all its samples."""
        return rows, True

    def as_sums(self, rows: Rows, outputs: int) -> Rows:
        """Return an array whose shape is the same for all clients, for a secure sum."""
        return dense(rows, [outputs] * self.is_keyed)

    def from_sums(self, sums: Rows) -> Rows:
        """The inverse of `as_sums`, for the sum over some clients."""
        return sparse(sums)

    def scores(self, reports: Reports) -> Metrics:
        return {}

    def pictures(self, reports: Reports) -> dict[str, Picture]:
        return {}

    def explanation(self, reports: Reports) -> str | None:
        """Return a sentence for the reader, if a score is not what its name alone suggests."""
        return None


def as_rows(*columns: Any) -> Rows:
    arrays = (each.numpy(force=True) if isinstance(each, Tensor) else each for each in columns)
    return np.stack([each.ravel() for each in np.broadcast_arrays(*arrays)], 1).astype(np.float64)


def summed_by_key(rows: Rows, keys: int = 1) -> Rows:
    """Add up the rows that are equal in their first columns."""
    distinct, places = np.unique(rows[:, :keys], axis=0, return_inverse=True)
    sums = [np.bincount(places.ravel(), column, len(distinct)) for column in rows[:, keys:].T]
    return np.column_stack([distinct, *sums])


def dense(rows: Rows, keys: list[int]) -> Rows:
    """Add up rows in a table, whose places are their first columns. `keys` is its shape."""
    table = np.zeros((*keys, rows.shape[1] - len(keys)))
    np.add.at(
        table[None],
        (np.zeros(len(rows), int), *rows[:, : len(keys)].T.astype(int)),
        rows[:, len(keys) :],
    )
    return table


def sparse(table: Rows) -> Rows:
    """The inverse of `dense`, without rows of zeros."""
    is_filled = table.any(-1)
    return np.column_stack([np.argwhere(is_filled), table[is_filled]])


def binned(values: Rows, min_rows: int, most: int = _MOST_BINS) -> list[Rows]:
    """Cut the rows into bins along the first column.

    The bins have equal counts of at least `min_rows`, so that none describes a single sample.
    """
    ordered = values[values[:, 0].argsort(kind="stable")]
    return np.array_split(ordered, count) if (count := min(most, len(values) // min_rows)) else []


def bins(values: Rows, min_rows: int, most: int = _MOST_BINS) -> Rows:
    """Return a histogram over the first column, as each bin's count and the means of its rows."""
    rows = [(len(part), *part.mean(0)) for part in binned(values, min_rows, most)]
    return np.array(rows).reshape(-1, 1 + values.shape[1])


def grouped(rows: Rows) -> Iterator[tuple[int, Rows]]:
    """Yield each value of the first column, and the other columns of its rows."""
    rows = rows[rows[:, 0].argsort(kind="stable")]
    keys, starts = np.unique(rows[:, 0], return_index=True)
    return zip(map(int, keys), np.split(rows[:, 1:], starts[1:]))


def named_scores(score: str, names: list[str], values: Mapping[int, float]) -> Metrics:
    if not 1 < len(values) <= MOST_NAMED:
        return {}
    return {f"{score}/{names[key]}": float(value) for key, value in values.items()}
