"""Files whose cells are free text, such as questions and their answers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedlab.readers.files import require_path, visible_files
from fedlab.readers.tables import table
from fedlab.readers.tables.grids import Grid, NoColumnError, plain
from fedlab.readers.tables.rows import refuse_totals_in_prose
from fedlab.readers.tables.table import JSON, Layout, format_of, read_table
from fedlab.support.errors import InputError, listing

_FORMATS = (*JSON, *table.TEXT, *table.WORKBOOKS, table.PARQUET)
SUFFIXES = (*_FORMATS, *table.COMPRESSED)
TRUTHS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "member"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "non-member", "nonmember"), False),
}


def read_records(
    path: Path, anchors: Sequence[str], sheet: str | None = None, encoding: str | None = None
) -> Grid:
    """Read a table, or a folder of them. Each needs a column with one of the names `anchors`."""
    require_path(path)
    found = visible_files(path) if path.is_dir() else [path]
    if not (files := [file for file in found if format_of(file) in _FORMATS]):
        raise InputError(f"{path} should be a file that ends in {listing(_FORMATS, 12)}.")
    layout = Layout([plain(name) for name in anchors], "", sheet, encoding, prose=True)
    grids = [read_table(file, layout) for file in files]
    for grid in grids:
        refuse_totals_in_prose(grid)
        if grid.cut_short:
            grid.notes.append(f"{grid.path.name}: rows {listing(grid.cut_short)} end early.")
    return _joined(path, grids) if path.is_dir() else grids[0]


def _joined(folder: Path, grids: list[Grid]) -> Grid:
    columns: dict[str, Sequence[Any]] = {
        name: [cell for grid in grids for cell in grid.columns.get(name, [""] * len(grid.rows))]
        for name in dict.fromkeys(name for grid in grids for name in grid.columns)
    }
    rows, files = zip(*((row, grid.path) for grid in grids for row in grid.rows))
    return Grid(folder, columns, rows, None, [note for g in grids for note in g.notes], files)


def first_column(grid: Grid, names: Sequence[str]) -> str:
    """The first of `names` that the file has."""
    for name in map(plain, names):
        if name in grid.columns:
            return name
    raise NoColumnError(grid.path, names, "", list(grid.columns))


def texts_in(grid: Grid, *names: str) -> list[str]:
    column = first_column(grid, names)
    for index, cell in enumerate(grid.columns[column]):
        if isinstance(cell, dict | list | tuple) or not str(cell).strip():
            raise InputError(f"{grid.at(index, column)} should hold a text.")
    return [text_of_cell(cell) for cell in grid.columns[column]]


def text_of_cell(cell: Any) -> str:
    """A workbook holds 7 as 7.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def truths_in(grid: Grid, *names: str) -> list[bool]:
    column = first_column(grid, names)
    for index, cell in enumerate(grid.columns[column]):
        if plain(cell) not in TRUTHS:
            raise InputError(f"{grid.at(index, column)}: {cell!r} should be 1 or 0, or yes or no.")
    return [TRUTHS[plain(cell)] for cell in grid.columns[column]]
