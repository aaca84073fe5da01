"""Which of a table's rows are samples, and not totals, footnotes or rows without a label."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from fedlab.readers.tables.columns import kind_of
from fedlab.readers.tables.grids import Grid, plain
from fedlab.readers.tables.numbers import is_gap, is_missing, marks_for
from fedlab.support.errors import InputError, listing

_SUMMARY = r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average|median|sd|std)"
_LAST_ROWS = 6


def sample_rows(grid: Grid, label: str) -> Grid:
    is_absent = is_gap if kind_of(grid, label) == "number" else is_missing
    absent = {cell for cell in set(grid.columns[label]) if is_absent(cell)}
    others = [cells for name, cells in grid.columns.items() if name != label]
    keep = [index for index, cell in enumerate(grid.columns[label]) if cell not in absent]
    while keep and len(others) > 1 and all(cells[keep[-1]] == "" for cells in others):
        keep.pop()  # a footnote under a first column of labels
    if not keep:
        raise InputError(f"{grid.path}: the column {label} is empty.")
    if len(keep) == len(grid.rows):
        return grid
    lost = listing(sorted(set(grid.rows) - {grid.rows[index] for index in keep}))
    note = f"{grid.path.name}: these rows have no {label} or no inputs, and are left out: {lost}."
    return replace(grid.only(keep), notes=[*grid.notes, note])


def without_footnotes(grid: Grid) -> Grid:
    """Footnotes are last rows with words in their first cell, and nothing else."""
    first, *others = grid.columns.values()
    end = len(grid.rows)
    while others and end > 1 and all(cells[end - 1] == "" for cells in others):
        if len(str(first[end - 1]).split()) < 2 or not re.match(r"\D", str(first[end - 1])):
            break
        end -= 1
    return grid if end == len(grid.rows) else grid.only(range(end))


def refuse_short_rows(grid: Grid) -> None:
    """If a row has lost a cell, those after it stand in the wrong columns."""
    if short := sorted(set(grid.cut_short) & set(grid.rows)):
        raise InputError(
            f"{grid.path}, row {listing(short)} has fewer cells than the header, so its values "
            "may be in the wrong columns. Add a delimiter where a cell is missing."
        )


def refuse_totals(grid: Grid, label: str, ignored: Collection[str] = ()) -> None:
    """A row of totals is known by its first cell, or by a last label that is the others' sum.

    A first cell that is ignored may be any word, so the row must also hold a column's sum.
    """
    (first, cells), last = next(iter(grid.columns.items())), len(grid.rows) - 1
    for index in range(max(0, last + 1 - _LAST_ROWS), last + 1):
        is_named = re.match(rf"{_SUMMARY}\b", plain(cells[index])) and _is_alone(cells, index)
        if is_named and first in ignored:
            is_named = any(_is_the_sum(each[: index + 1]) for each in grid.columns.values())
        if is_named or (
            index == last and label not in ignored and _is_the_sum(grid.columns[label])
        ):
            raise _totals(grid, index, first)


def refuse_totals_in_prose(grid: Grid) -> None:
    """A text may begin with any word, so here the first cell must be that word alone."""
    for index in range(max(1, len(grid.rows) - 2), len(grid.rows)):
        first = next((name for name, cells in grid.columns.items() if cells[index] != ""), None)
        cells = grid.columns[first] if first else [""] * (index + 1)
        if re.fullmatch(rf"{_SUMMARY} ?(\(.*\))?:?", plain(cells[index])) and _is_alone(
            cells, index
        ):
            raise _totals(grid, index, str(first))


def _totals(grid: Grid, index: int, column: str) -> InputError:
    return InputError(f"{grid.at(index, column)} begins a row of totals. Delete that row.")


def _is_alone(cells: Sequence[Any], index: int) -> bool:
    return list(cells).count(cells[index]) == 1


def _is_the_sum(cells: Sequence[Any]) -> bool:
    if len(cells) < 10 or not marks_for(cells[-1]):
        return False
    try:
        *values, last = (float(str(cell).replace(",", ".")) for cell in cells)
    except ValueError:
        return False
    return abs(last) > max(map(abs, values)) and math.isclose(sum(values), last, rel_tol=1e-3)
