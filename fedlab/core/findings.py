"""What a method adds to the run folder and the report. Every string is shown as plain text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from fedlab.core.payload import Tensors

Cell = str | list[Tensor]  # text, or samples to draw


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Findings:
    title: str
    text: str
    tables: list[Table] = field(default_factory=list)
    files: dict[str, str | bytes | Tensors] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)  # join the summary's
    notes: list[str] = field(default_factory=list)  # warnings for the run's user
