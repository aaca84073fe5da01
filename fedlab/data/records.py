"""Files whose cells are free text: JSON lines, a JSON list, or a table."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fedlab.data.files import encoding_note, read_text, require_path
from fedlab.data.tables import grids
from fedlab.data.tables.grids import Grid, Row, plain
from fedlab.errors import InputError, listing, suggest

JSON = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*JSON, *grids.SUFFIXES)
TRUTHS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "member"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "non-member", "nonmember"), False),
}


def read_records(path: Path, anchors: Sequence[str], sheet: str | None = None) -> Grid:
    """The file needs a column with one of the names `anchors`, by which its header is found."""
    require_path(path)
    suffix, names = path.suffix.lower(), [plain(name) for name in anchors]
    if path.is_dir() or suffix not in SUFFIXES:
        raise InputError(f"{path} should be a file that ends in {listing(SUFFIXES, 12)}.")
    if suffix in grids.TEXT or suffix in grids.WORKBOOKS:
        return _table(path, names, sheet)
    grid = _json(path) if suffix in JSON else grids.read_parquet(path, nested=True)
    first_column(grid, names)
    if not grid.rows:
        raise InputError(f"{path} has no rows.")
    return grid


def first_column(grid: Grid, names: Sequence[str]) -> str:
    """The first of `names` that the file has."""
    for name in map(plain, names):
        if name in grid.columns:
            return name
    raise _no_column(grid.path, names, list(grid.columns))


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


def _json(path: Path) -> Grid:
    guessed: list[str] = []
    text = read_text(path, guessed)
    # Not splitlines, which would also cut at the separators that JSON allows inside a text.
    lines = [text] if text.lstrip().startswith("[") else text.split("\n")
    records: dict[int, Any] = {}
    for number, line in enumerate(lines, 1):
        try:
            found = json.loads(line) if line.strip() else None
        except json.JSONDecodeError as error:
            where = f"{path}, line {number + error.lineno - 1}"
            raise InputError(f"{where} is not JSON: {error.msg}.") from None
        if found is not None:
            records |= dict(enumerate(found, 1)) if isinstance(found, list) else {number: found}
    for number, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {number} should be a JSON object with named fields.")
        records[number] = {plain(k): "" if v is None else v for k, v in record.items()}
    names = dict.fromkeys(name for record in records.values() for name in record)
    columns: dict[str, Sequence[Any]] = {
        name: [record.get(name, "") for record in records.values()] for name in names
    }
    return Grid(path, columns, list(records), notes=encoding_note(guessed))


def _table(path: Path, anchors: list[str], sheet: str | None) -> Grid:
    readings, notes = grids.readings_of(path, sheet)
    if is_text := path.suffix.lower() in grids.TEXT:
        text = read_text(path, []).rstrip("\x1a")
        readings = {delimiter: _strict_rows(path, text, delimiter) for delimiter in readings}
    headers, widest = {}, list[str]()
    for reading, rows in readings.items():
        try:
            for _, (_, cells) in zip(range(grids.HEADER_WITHIN), rows):
                names = [plain(cell) for cell in cells]
                widest = max(widest, list(filter(None, names)), key=len)
                if set(anchors) & set(names):
                    headers[reading] = names
                    break
        except InputError:
            continue  # the quotes are sound under another delimiter
    if not headers:
        raise _no_column(path, anchors, widest)
    if len(headers) > 1 and not is_text:
        raise InputError(f"{path} has the sheets {listing(headers)}. Choose one with data.sheet.")
    reading = max(headers, key=lambda d: (len(headers[d]), d == "\t" and path.suffix != ".csv"))
    columns, numbers = grids.transpose(path, headers[reading], readings[reading], notes)
    return Grid(path, columns, numbers, reading if is_text else None, notes)


def _strict_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    """A text may hold any delimiters and lines, so only unsound quotes show a fault."""
    reader, start = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True), 1
    try:
        for number, cells in enumerate(reader, 1):
            start = reader.line_num + 1
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: {error}. Double the quotes inside a text and put quotes "
            "around it, or save the file as JSON lines."
        ) from None


def _no_column(path: Path, wanted: Sequence[str], names: list[str]) -> InputError:
    has = (
        f"Its columns are {listing((name[:30] for name in names), 20)}."
        if names
        else "It is empty."
    )
    return InputError(
        f"{path} has no column {' or '.join(wanted)}.{suggest(wanted[0], names)} {has}"
    )
