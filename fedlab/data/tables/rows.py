"""Which of a table's rows are samples, and not totals, footnotes or rows without a label."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fedlab.data.tables.columns import kind_of
from fedlab.data.tables.grids import Grid, plain
from fedlab.data.tables.numbers import is_gap, is_missing, marks_for
from fedlab.errors import InputError, listing

_SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average|median|sd|std)\b")
_LAST_ROWS = 6


def sample_rows(grid: Grid, label: str) -> Grid:
    is_absent = is_gap if kind_of(grid, label) == "number" else is_missing
    others = [cells for name, cells in grid.columns.items() if name != label]
    keep = [index for index, cell in enumerate(grid.columns[label]) if not is_absent(cell)]
    while keep and len(others) > 1 and all(cells[keep[-1]] == "" for cells in others):
        keep.pop()  # a footnote under a first column of labels
    if not keep:
        raise InputError(f"{grid.path}: the column {label} is empty.")
    if len(keep) < len(grid.rows):
        lost = listing(sorted(set(grid.rows) - {grid.rows[index] for index in keep}))
        note = f"{grid.path.name}: rows {lost} have no {label} or nothing else, and are left out."
        columns: dict[str, Sequence[Any]] = {
            n: [c[i] for i in keep] for n, c in grid.columns.items()
        }
        grid = replace(
            grid, columns=columns, rows=[grid.rows[i] for i in keep], notes=[*grid.notes, note]
        )
    refuse_totals(grid, label)
    return grid


def without_footnotes(grid: Grid) -> Grid:
    """Those are last rows with words in their first cell, and nothing else."""
    first, *others = grid.columns.values()
    end = len(grid.rows)
    while others and end > 1 and all(cells[end - 1] == "" for cells in others):
        if len(str(first[end - 1]).split()) < 2 or not re.match(r"\D", str(first[end - 1])):
            break
        end -= 1
    columns: dict[str, Sequence[Any]] = {name: cells[:end] for name, cells in grid.columns.items()}
    return replace(grid, columns=columns, rows=grid.rows[:end])


def refuse_totals(grid: Grid, label: str) -> None:
    (first, cells), count = next(iter(grid.columns.items())), len(grid.rows)
    for index in range(max(0, count - _LAST_ROWS), count):
        is_named = _SUMMARY.match(plain(cells[index])) and list(cells).count(cells[index]) == 1
        if is_named or (index == count - 1 and _is_the_sum(grid.columns[label])):
            raise InputError(f"{grid.at(index, first)} begins a row of totals. Delete that row.")


def _is_the_sum(cells: Sequence[Any]) -> bool:
    if len(cells) < 10 or not marks_for(cells[-1]):
        return False
    try:
        *values, last = (float(str(cell).replace(",", ".")) for cell in cells)
    except ValueError:
        return False
    return abs(last) > max(map(abs, values)) and math.isclose(sum(values), last, rel_tol=1e-3)
