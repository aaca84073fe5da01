"""Finds the row that names a sheet's columns, below any titles."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from fedlab.readers.tables.grids import plain
from fedlab.readers.tables.numbers import is_gap, marks_for
from fedlab.readers.tables.sheets import Row, Sheet, width_of


class Header(NamedTuple):
    names: list[str]
    start: int  # the position in the sheet of the first row of data
    is_in_file: bool = True
    is_guessed_absent: bool = False


def with_column(top: list[Row], anchors: Collection[str]) -> Header | None:
    """Find the first row that has one of the names. With nothing else, it may be a title."""
    named = ((at, [plain(cell) for cell in cells]) for at, cells in top)
    found = [Header(names, at + 1) for at, names in named if set(anchors) & set(names)]
    return next((each for each in found if sum(map(bool, each.names)) > 1), [*found, None][0])


def with_names(top: list[Row], names: Sequence[str]) -> Header | None:
    """Put the user's names above the first row that is no title, if the rows are that wide."""
    rows = [(at, cells) for at, cells in top if width_of(cells) > 1 or len(names) < 3]
    if not rows or not usual_width(rows) <= len(names) <= max(len(cells) for _, cells in rows):
        return None
    return Header([plain(name) for name in names], rows[0][0], False)


def by_shape(top: list[Row], has_header: bool | None) -> Header:
    """Find the header where no name is known. Without one, the names are 1, 2, 3 and so on."""
    width = usual_width(top)
    first = next(n for n, (_, c) in enumerate(top) if width_of(c) >= width or holds_numbers(c))
    (at, cells), widest = top[first], max(width_of(cells) for _, cells in top[first:])
    names, positions = [plain(cell) for cell in cells], [str(n) for n in range(1, widest + 1)]
    is_absent = has_header is None and holds_values(cells)
    if is_absent or has_header is False:
        return Header(positions, top[first - 1][0] + 1 if first else 0, False, is_absent)
    if _counts_columns(names) and len(set(names)) < len(names):
        return Header(positions if names[0] else ["", *positions[:-1]], at + 1, False)
    return Header(names, at + 1)


def is_a_sample(sheet: Sheet, header: Header, anchors: Collection[str]) -> bool:
    """Say whether the row that has an anchor is a row of data, in a file without a header."""
    names, below = header.names, sheet.cells[header.start : header.start + 1000]
    if _counts_columns(names):
        return False
    rows = ([plain(cell) for cell in row[: len(names)]] for row in below)
    others = [row for row in rows if row != names]  # files that were pasted together
    alike = {
        name: bool(marks_for(name)) or any(row[place] == name for row in others)
        for place, name in enumerate(names)
        if name
    }
    follows_data = any(
        at < header.start - 1 and width_of(cells) == width_of(names) and holds_numbers(cells)
        for at, cells in sheet.top()
    )
    is_a_value = follows_data or any(alike.get(name) for name in anchors)
    return is_a_value and 2 * sum(alike.values()) > len(alike)


def usual_width(top: list[Row]) -> int:
    return Counter(width_of(cells) for _, cells in top).most_common(1)[0][0]


def holds_numbers(cells: list[Any]) -> bool:
    """A title may hold a year beside its words, and a row of data a name or a time."""
    present = [cell for cell in cells if not is_gap(cell)]
    return not present or 2 * sum(bool(marks_for(cell)) for cell in present) > len(present)


def holds_values(cells: list[Any]) -> bool:
    """Say whether a first row is data, by its numbers."""
    return holds_numbers(cells) and not _counts_columns([plain(cell) for cell in cells])


def _counts_columns(names: list[str]) -> bool:
    """pandas heads an array's columns 0, 1, 2, and perhaps a last one of labels 0 again."""
    named = names[names[0] == "" : -1]  # after its unnamed index
    return len(named) > 1 and any(
        named == [str(n) for n in range(first, first + len(named))] for first in (0, 1)
    )
