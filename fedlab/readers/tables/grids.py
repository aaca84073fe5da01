"""A table as named columns of cells, and the limits on its size."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedlab.support.errors import InputError, listing, suggest

MOST_BYTES, MOST_CELLS, MOST_ROWS, MOST_COLUMNS = 200_000_000, 30_000_000, 5_000_000, 100_000


@dataclass(frozen=True)
class Grid:
    """A cell is a text, a number or a date, and "" if it is empty."""

    path: Path
    columns: dict[str, Sequence[Any]]  # by name, as `plain` spells it
    rows: Sequence[int]  # each row's number in its file
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)
    files: Sequence[Path] = ()  # each row's file, if `path` is a folder
    cut_short: Sequence[int] = ()  # the numbers of rows that seem to have lost a cell

    def at(self, index: int, column: str) -> str:
        file = self.files[index] if self.files else self.path
        return f"{file}, row {self.rows[index]}, column {column}"

    def require(self, column: str, key: str) -> Sequence[Any]:
        if column not in self.columns:
            raise NoColumnError(self.path, [column], key, list(self.columns))
        return self.columns[column]

    def only(self, indices: Sequence[int]) -> "Grid":
        """Return the table with these rows alone."""
        columns: dict[str, Sequence[Any]] = {
            name: [cells[index] for index in indices] for name, cells in self.columns.items()
        }
        return replace(self, columns=columns, rows=[self.rows[index] for index in indices])


class NotThisTableError(InputError):
    """The file lacks the expected columns, so in a folder it may be some other document."""


class NoColumnError(NotThisTableError):
    def __init__(self, path: Path, wanted: Sequence[str], key: str, names: list[str]) -> None:
        has = f"Its columns are {listing((name[:30] for name in names), 40)}."
        what = " or ".join(wanted) + f" ({key})" * bool(key)
        super().__init__(
            f"{path} has no column {what}.{suggest(wanted[0], names)} "
            + (has if names else "It is empty.")
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


def tidy(cell: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(cell)).replace("\ufeff", "").split())


def plain(name: Any) -> str:
    """A name without letter case or stray spaces. A workbook holds the header 2020 as 2020.0."""
    return tidy(int(name) if isinstance(name, float) and name.is_integer() else name).casefold()


def require_shape(path: Path, rows: int, columns: int) -> None:
    require_size(path, rows, MOST_ROWS, "rows")
    require_size(path, columns, MOST_COLUMNS, "columns")
    require_size(path, rows * columns, MOST_CELLS, "cells")


def require_size(path: Path, size: int, most: int, unit: str) -> None:
    if size > most:
        raise InputError(
            f"{path} has at least {size:,} {unit}, and a table may have {most:,}. Split it by "
            "client, or save its numbers as an .npz."
        )
