"""Finds a table of measurements in its file, where no column's name is known beforehand."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fedlab.data.tables import grids
from fedlab.data.tables.grids import Grid, Row, plain
from fedlab.data.tables.numbers import is_gap, marks_for
from fedlab.errors import InputError, listing

_BY_PRECEDENCE = "\t;|, "  # a comma may be a decimal mark, and a space may be anything


def find_grid(path: Path, sheet: str | None, has_header: bool | None, keep_gaps: bool) -> Grid:
    """Titles are skipped. Without a header, the columns are named 1, 2, 3 and so on."""
    if path.suffix.lower() == grids.PARQUET:
        return grids.read_parquet(path)
    readings, notes = grids.readings_of(path, sheet, _BY_PRECEDENCE, keep_gaps)
    reading, top, rest = _choose(path, readings)
    width = Counter(filter(None, map(_width, top))).most_common(1)[0][0]
    first = next(n for n, row in enumerate(top) if _width(row) >= width or _is_numbers(row))
    names = [plain(cell) for cell in top[first][1]]
    positions = [str(n) for n in range(1, max(map(_width, top[first:])) + 1)]
    # pandas heads an array's columns 0, 1, 2, and perhaps a last one of labels 0 again.
    named, from_zero = names[names[0] == "" :], ["0", *positions]  # after its unnamed index
    counts = len(named) > 2 and named[:-1] in (
        each[: len(named) - 1] for each in (positions, from_zero)
    )
    if has_header is None:
        has_header = counts or not _is_numbers(top[first])
        if not has_header:
            notes.append(
                f"{path.name}: row {top[first][0]} holds numbers, and is read as data. If it is a "
                "header, set data.header=true."
            )
    if not has_header or (counts and len(set(names)) < len(names)):
        index = [""] * (has_header and named != names)
        # No row of data can repeat these.
        names = index + [f"\0{name}" for name in positions[: len(positions) - len(index)]]
        while not has_header and first and not _width(top[first - 1]):
            first -= 1  # the first samples are missing
    rows = itertools.chain(top[first + has_header :], rest)
    columns, numbers = grids.transpose(path, names, rows, notes)
    columns = {name.removeprefix("\0"): cells for name, cells in columns.items()}
    return Grid(path, columns, numbers, reading if reading in _BY_PRECEDENCE else None, notes)


def _choose(path: Path, readings: dict[str, Iterator[Row]]) -> tuple[str, list[Row], Iterator[Row]]:
    is_workbook, filled = path.suffix.lower() in grids.WORKBOOKS, {}
    for reading, rows in readings.items():
        top, found = list[Row](), 0
        while found < grids.HEADER_WITHIN and (row := next(rows, None)):
            top.append(row)
            found += bool(_width(row))
        if found:
            filled[reading] = (reading, top, rows)
            split = sum(len(cells) > 1 for _, cells in top)
            if not is_workbook and (
                2 * split > len(top) or len(top[-1][1]) == len(top[-2:][0][1]) > 1
            ):
                return filled[reading]
    if not filled:
        raise InputError(f"{path} is empty.")
    if is_workbook and len(filled) > 1:
        raise InputError(f"{path} has the sheets {listing(filled)}. Choose one with data.sheet.")
    return next(iter(filled.values()))


def _width(row: Row) -> int:
    return max((place for place, cell in enumerate(row[1], 1) if str(cell).strip()), default=0)


def _is_numbers(row: Row) -> bool:
    """A title may hold a year beside its words, and a row of data a name or a time."""
    cells = [cell for cell in row[1] if not is_gap(cell)]
    return 2 * sum(bool(marks_for(cell)) for cell in cells) > len(cells) or bool(
        _width(row) and not cells
    )
