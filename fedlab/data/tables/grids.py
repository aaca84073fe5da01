"""A CSV, Excel or Parquet file as named columns of cells, with each row's number in the file."""

import csv
import io
import itertools
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedlab.data.files import encoding_note, read_text
from fedlab.errors import InputError, describe, listing, suggest

TEXT, WORKBOOKS, PARQUET = (".csv", ".tsv", ".tab"), (".xlsx", ".xlsm", ".xls", ".ods"), ".parquet"
SUFFIXES = (*TEXT, *WORKBOOKS, PARQUET)
MOST_BYTES, MOST_CELLS = 200_000_000, 30_000_000
_DELIMITERS = ",;\t|"
_MOST_LINES_IN_A_ROW = 100
HEADER_WITHIN = 50  # rows that are not empty

Row = tuple[int, Sequence[Any]]  # a cell is text, a number or a date


@dataclass(frozen=True)
class Grid:
    path: Path
    columns: dict[str, Sequence[Any]]  # by name, as `plain` spells it
    rows: Sequence[int]
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)

    def at(self, index: int, column: str) -> str:
        return f"{self.path}, row {self.rows[index]}, column {column}"

    def require(self, column: str, key: str) -> Sequence[Any]:
        if column not in self.columns:
            raise _no_column(self.path, column, key, list(self.columns))
        return self.columns[column]


def tidy(cell: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(cell)).replace("\ufeff", "").split())


def plain(name: Any) -> str:
    """A name without letter case or stray spaces. A workbook holds the header 2020 as 2020.0."""
    return tidy(int(name) if isinstance(name, float) and name.is_integer() else name).casefold()


def read_grid(path: Path, anchor: str | None, key: str, sheet: str | None = None) -> Grid:
    """The header is the first row that holds the column `anchor`, so titles are skipped."""
    if path.suffix.lower() == PARQUET:
        grid = read_parquet(path)
        if anchor not in grid.columns:
            raise _no_column(path, anchor, key, list(grid.columns))
        return grid
    readings, notes = readings_of(path, sheet)
    headers, widest = {}, list[str]()
    for reading, rows in readings.items():
        for _, cells in itertools.islice(rows, HEADER_WITHIN):
            names = [plain(cell) for cell in cells]
            widest = max(widest, [name for name in names if name], key=len)
            is_title = sum(map(bool, names)) < 2 and key == "data.label"
            if anchor and anchor in names and not is_title:
                headers[reading] = names
                break
    if not headers:
        raise _no_column(path, anchor, key, widest)
    if len(headers) > 1 and path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path} has the sheets {listing(headers)}. Choose one with data.sheet.")
    reading = max(headers, key=lambda each: len(headers[each]))
    delimiter = None if path.suffix.lower() in WORKBOOKS else reading
    columns, numbers = transpose(path, headers[reading], readings[reading], notes)
    return Grid(path, columns, numbers, delimiter, notes)


def readings_of(
    path: Path, sheet: str | None, delimiters: str = _DELIMITERS, keep_gaps: bool = False
) -> tuple[dict[str, Iterator[Row]], list[str]]:
    """The rows that are not empty, by sheet or by delimiter, and notes for the user.

    With `keep_gaps`, a row that has its delimiters is not empty.
    """
    _require_size(path, path.stat().st_size, MOST_BYTES, "bytes")
    if path.suffix.lower() in WORKBOOKS:
        return _sheets(path, sheet, keep_gaps), []
    guessed: list[str] = []
    text = read_text(path, guessed)
    _require_size(path, max(map(text.count, _DELIMITERS)), MOST_CELLS, "cells")
    return {d: _csv_rows(path, text, d, keep_gaps) for d in delimiters}, encoding_note(guessed)


def _csv_rows(path: Path, text: str, delimiter: str, keep_gaps: bool) -> Iterator[Row]:
    lines = io.StringIO(text.rstrip("\x1a\n") + "\n" * (_MOST_LINES_IN_A_ROW + 2))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 1
    try:
        for number, cells in enumerate(reader, 1):
            breaks = reader.line_num - start
            if breaks > _MOST_LINES_IN_A_ROW or (breaks and _holds_rows(cells, delimiter)):
                raise InputError(f"{path}, row {number}: a quote opens and does not close.")
            start = reader.line_num + 1
            if any(map(str.strip, cells)) or (keep_gaps and len(cells) > 1 and delimiter != " "):
                yield number, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: {error}. Is a quote left open?") from None


def _holds_rows(cells: list[str], delimiter: str) -> bool:
    """Two stray quotes make one cell of all the rows between them."""
    return any(0 < cell.count(delimiter) == cell.count("\n") * (len(cells) - 1) for cell in cells)


def _sheets(path: Path, wanted: str | None, keep_gaps: bool) -> dict[str, Iterator[Row]]:
    from python_calamine import CalamineWorkbook

    def rows(sheet: Any) -> Iterator[Row]:
        _require_size(path, sheet.height * sheet.width, MOST_CELLS, "cells")
        for number, cells in enumerate(sheet.to_python(skip_empty_area=False), 1):
            if keep_gaps or any(str(cell).strip() for cell in cells):
                yield number, cells

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                unpacked = sum(entry.file_size for entry in archive.infolist())
            _require_size(path, unpacked, 5 * MOST_BYTES, "bytes when unpacked")
        with CalamineWorkbook.from_path(path) as book:
            names = [name for name in book.sheet_names if plain(wanted or name) == plain(name)]
            if not names:
                raise InputError(f"{path} has no sheet {wanted}, but {listing(book.sheet_names)}.")
            return {name: rows(book.get_sheet_by_name(name)) for name in names}
    except InputError:
        raise
    except Exception as error:  # the library's errors have no common base
        raise InputError(f"Cannot read the workbook {path}: {describe(error)}") from None


def read_parquet(path: Path, nested: bool = False) -> Grid:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(path)
        _require_size(path, file.metadata.num_rows * file.metadata.num_columns, MOST_CELLS, "cells")
        table = file.read()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {describe(error)}") from None
    names = [plain(name) for name in table.column_names]
    _require_distinct(path, names)
    columns: dict[str, Sequence[Any]] = {
        name: [()] * len(column)  # lists and structs, which are refused unless ignored
        if pyarrow.types.is_nested(column.type) and not nested
        else ["" if cell is None else cell for cell in column.to_pylist()]
        for name, column in zip(names, table.columns)
        if not name.startswith("__index_level_")  # pandas' row numbers
    }
    return Grid(path, columns, range(1, table.num_rows + 1))


def transpose(
    path: Path, names: list[str], rows: Iterable[Row], notes: list[str]
) -> tuple[dict[str, Sequence[Any]], list[int]]:
    _require_distinct(path, names)
    width = max(index for index, name in enumerate(names) if name) + 1
    numbers, kept, short = [], [], []
    for number, cells in rows:
        if any(str(cell).strip() for cell in cells[width:]):
            raise InputError(
                f"{path}, row {number} has a cell beyond the last of the {width} named columns. "
                "Name its column, or put quotes around a cell that holds the delimiter."
            )
        if plain(cells[0]) == names[0] and [plain(c) for c in cells[:width]] == names[:width]:
            continue  # the header again, from files that were pasted together
        if 1 < len(cells) < width:
            short.append(number)
        numbers.append(number)
        kept.append([*cells[:width], *[""] * (width - len(cells))])
    if not kept:
        raise InputError(f"{path} has no rows below its header.")
    if short:
        notes.append(f"{path.name}: rows {listing(short)} end early; the rest counts as missing.")
    columns: dict[str, Sequence[Any]] = {}
    for position, (name, cells) in enumerate(zip(names, zip(*kept)), 1):
        if name and not re.fullmatch(r"unnamed: \d+", name):  # as pandas calls its old index
            columns[name] = cells
        elif any(str(cell).strip() for cell in cells):
            notes.append(f"{path.name}: column {position} has no name, and is left out.")
    return columns, numbers


def _require_distinct(path: Path, names: list[str]) -> None:
    seen = set()
    for position, name in enumerate(names, 1):
        if name and name in seen:
            raise InputError(f"{path}: column {position} is a second one named {name}. Rename it.")
        seen.add(name)


def _require_size(path: Path, size: int, most: int, unit: str) -> None:
    if size > most:
        raise InputError(
            f"{path} has {size:,} {unit}, and a table may have {most:,}. Split it by client, or "
            "save its numbers as an .npz."
        )


def _no_column(path: Path, column: str | None, key: str, names: list[str]) -> InputError:
    has = f"Its columns are {listing(names, 40)}." if names else "It is empty."
    if column is None:
        return InputError(
            f"{path} is a table, so data.label should name the column to predict. {has}"
        )
    return InputError(f"{path} has no column {column} ({key}).{suggest(column, names)} {has}")
