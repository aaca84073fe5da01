"""What a task has to show in a report, as values that the report draws."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Lines:
    xlabel: str
    ylabel: str
    lines: dict[str, tuple[ArrayLike, ArrayLike]]
    has_diagonal: bool = False


@dataclass(frozen=True)
class Bars:
    label: str
    values: dict[str, float]  # from 0 to 1


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    counts: NDArray[Any]  # [true, predicted]


@dataclass(frozen=True)
class Masks:
    """Test samples themselves, each as its image, its true mask and the predicted one."""

    triples: NDArray[Any]  # [samples, 3, height, width]
    classes: int


Picture = Lines | Bars | Confusion | Masks
