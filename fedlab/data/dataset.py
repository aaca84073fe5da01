"""A data set as it is read, before it is dealt out to clients."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


class Column(NamedTuple):
    """Of a table. In `x` a category is its position here, and a missing number is NaN."""

    name: str
    categories: list[str] | None  # "" is a missing one


@dataclass(frozen=True)
class Samples:
    x: NDArray[Any]
    y: Indices  # positions in Dataset.classes
    client: Indices | None = None  # positions in Dataset.clients
    values: NDArray[Any] | None = None  # real targets; `y` is then all zero


@dataclass(frozen=True)
class Dataset:
    train: Samples
    test: Samples | None
    classes: list[str]
    clients: list[str] | None = None
    scale: float = 1.0  # inputs are divided by this, once they are cut down to size
    columns: list[Column] | None = None  # if it is a table
    idle_keys: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OwnData:
    """One client's file, on a machine that has nobody else's."""

    path: Path
    client: int
    clients: int
