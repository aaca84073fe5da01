"""A file of numbers without a label: a process's log, or one view of some samples."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.config.schema import Decimal, Encoding, Section
from fedlab.readers.files import require_path, visible_files
from fedlab.readers.npz import read_matrix
from fedlab.readers.tables import codes, columns, table
from fedlab.readers.tables.grids import Grid, plain
from fedlab.readers.tables.numbers import Numbers
from fedlab.readers.tables.problems import Problems
from fedlab.readers.tables.rows import refuse_short_rows, refuse_totals, without_footnotes
from fedlab.readers.tables.table import Layout, format_of, read_table
from fedlab.support.errors import InputError, listing, suggest

_ARRAYS = (".npy", ".npz")
_SUFFIXES = (
    *table.TEXT,
    *table.WORKBOOKS,
    table.PARQUET,
    ".jsonl",
    ".txt",
    ".dat",
    ".data",
    *_ARRAYS,
)


class Reading(Section):
    """The `data.*` keys that say how such a file is read."""

    ignore: list[str] = []  # noqa: RUF012 (pydantic copies it)
    header: bool | None = None  # None: unless the first row is numbers
    decimal: Decimal = "auto"
    sheet: str | None = None
    encoding: Encoding = None
    columns: list[str] = []  # noqa: RUF012
    missing_codes: list[float | str] | None = None


@dataclass(frozen=True)
class Measurements:
    path: Path
    names: list[str]
    x: NDArray[np.float64]  # NaN where a cell is empty
    rows: list[int]  # in the file
    texts: dict[str, NDArray[np.object_]]  # the columns that were asked for as words; "" is missing
    notes: list[str]
    header: list[str]  # of all the file's columns
    left_out: dict[str, Sequence[Any]] = field(default_factory=dict)  # the other columns of text

    def in_order(self, names: list[str]) -> "Measurements":
        """Those columns alone."""
        if missing := [name for name in names if name not in self.names]:
            raise InputError(
                f"{self.path} has no column of numbers named {listing(missing)}."
                f"{suggest(missing[0], self.names)}"
            )
        return replace(self, names=names, x=self.x[:, [self.names.index(n) for n in names]])

    def require_complete(self) -> None:
        if np.isnan(self.x).any():
            row, column = np.argwhere(np.isnan(self.x))[0]
            raise InputError(
                f"{self.path}, row {self.rows[row]}, column {self.names[column]} is empty. Fill "
                "it in, or leave the column out with data.ignore."
            )


def require_ignored(reading: Reading, names: Iterable[str]) -> None:
    """`names` are those of all the files. A misspelled one would leave its column in."""
    known = list(dict.fromkeys(map(plain, names)))
    for name in reading.ignore:
        if plain(name) not in known:
            raise InputError(f"data.ignore: there is no {name}.{suggest(plain(name), known)}")


def files_in(path: Path) -> list[Path]:
    require_path(path)
    if path.is_file():
        return [path]
    if not (files := [f for f in visible_files(path) if format_of(f) in _SUFFIXES]):
        raise InputError(f"{path} holds no tables or arrays ({listing(_SUFFIXES, 20)}).")
    return files


def grid_of_measurements(path: Path, reading: Reading, keep_gaps: bool = False) -> Grid:
    """Return a table's cells, before any column is judged."""
    layout = Layout(
        **reading.model_dump(include={"sheet", "encoding", "columns", "header"}),
        ignore=[plain(name) for name in reading.ignore],
        keep_gaps=keep_gaps,
    )
    grid = columns.hashable(without_footnotes(read_table(path, layout)))
    return codes.without_codes(grid, reading.missing_codes or ())


def read_measurements(
    path: Path, reading: Reading, words: Collection[str] = (), *, keep_gaps: bool = False
) -> Measurements:
    """A column of `words` need not exist, and "last" names the last one. Other columns of text
    are left out, with a note. With `keep_gaps`, a row of nothing but delimiters is a row of NaN.
    """
    require_path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name one file.")
    ignored, wanted = ({plain(name) for name in each} for each in (reading.ignore, words))
    if path.suffix.lower() in _ARRAYS:
        x = read_matrix(path)
        names = [str(place) for place in range(1, x.shape[1] + 1)]
        whole = Measurements(path, names, x, list(range(1, len(x) + 1)), {}, [], names)
        return whole.in_order([name for name in names if name not in ignored])

    grid, problems = grid_of_measurements(path, reading, keep_gaps), Problems()
    refuse_short_rows(grid)
    refuse_totals(grid, list(grid.columns)[-1], ignored)
    notes, last = list(grid.notes), list(grid.columns)[-1]
    places = {
        name: last if name == "last" and name not in grid.columns else name for name in wanted
    }
    texts = {
        n: columns.read_names(grid, at, gaps=True) for n, at in places.items() if at in grid.columns
    }
    others = [name for name in grid.columns if name not in {*ignored, *places.values()}]
    names = [name for name in others if columns.kind_of(grid, name) != "category"]
    if unused := [name for name in others if name not in names]:
        for name in unused:
            with problems.caught(name):
                columns.refuse_near_numbers(grid, name, "leave the column out with data.ignore")
        notes.append(f"{path.name}: these columns hold text, and are left out: {listing(unused)}.")
    if not names and not texts:
        problems.raise_any(reading.ignore)
        raise InputError(f"{path} has no column of numbers.")
    numbers, x = Numbers(grid, reading.decimal, names), np.empty((len(grid.rows), len(names)))
    for place, name in enumerate(names):
        with problems.caught(name):
            x[:, place] = columns.read_numbers(grid, name, numbers)
            if reading.missing_codes != []:
                codes.refuse_usual_codes(str(path), name, x[:, place])
    problems.raise_any(reading.ignore)
    left_out = {name: grid.columns[name] for name in unused}
    return Measurements(path, names, x, list(grid.rows), texts, notes, list(grid.columns), left_out)
