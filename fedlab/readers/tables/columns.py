"""Which columns hold numbers and which categories, and their cells as such."""

import datetime
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.labels import look_of
from fedlab.readers.tables.grids import Grid, tidy
from fedlab.readers.tables.numbers import ERRORS, Numbers, is_gap, is_missing, marks_for
from fedlab.support.errors import InputError

Kind = Literal["number", "category", "empty"]
Values = NDArray[Any]  # floats with NaN for what is missing, or texts with ""
MOST_CATEGORIES = 1000
_MOST_RANGES = 12  # of categories such as 20-29
_DATE = re.compile(r"(\d{4}-\d\d?-\d\d?|\d\d?([./-])\d\d?\2\d{2,4}|\d{4}/\d\d?/\d\d?)([ T].*)?")
MOMENT = re.compile(rf"{_DATE.pattern}|\d\d?:\d\d|\d\d?[ -][a-z]{{3,9}}[ -]\d\d")
_WHOLE = re.compile(r"(-?\d+)[.,](0{1,2}|0{4,})")


def word(cell: Any) -> str:
    """A label, client or category. A workbook holds 3 as 3.0, and so does a CSV from pandas."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    text = tidy(cell)
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def hashable(grid: Grid) -> Grid:
    """Replace the lists and objects of JSON or Parquet by (), which no column takes as a value."""
    if grid.delimiter:
        return grid
    nested = (name for name, cells in grid.columns.items() if {list, dict} & set(map(type, cells)))
    flat = {n: [() if isinstance(c, list | dict) else c for c in grid.columns[n]] for n in nested}
    return replace(grid, columns=grid.columns | flat)


def is_date(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_DATE.fullmatch(cell.strip()))
    return isinstance(cell, datetime.date | datetime.time | datetime.timedelta)


def kind_of(grid: Grid, column: str) -> Kind:
    """Numbers if most cells are, so that one slip is an error and makes no categories."""
    counts = Counter(grid.columns[column])
    present = {cell: count for cell, count in counts.items() if not is_gap(cell)}
    numbers = sum(count for cell, count in present.items() if marks_for(cell))
    if not present:
        return "empty" if all(map(is_missing, counts)) else "category"
    return "number" if 2 * numbers >= sum(present.values()) else "category"


def read_numbers(grid: Grid, column: str, numbers: Numbers, advice: str = "") -> Values:
    cells = grid.columns[column]
    marks = {cell: marks_for(cell) for cell in dict.fromkeys(cells) if not is_gap(cell)}
    values = numbers.read(column, marks, advice)
    return np.array([values.get(cell, np.nan) for cell in cells], np.float64)


def read_categories(grid: Grid, column: str, declared: bool) -> Values:
    """Read categories in any letter case. Unless `declared`, refuse what cannot be such."""
    cells, way_out = grid.columns[column], f"Leave it out with 'data.ignore=[{column}]'"
    words = {c: "" if is_missing(c) else word(c).casefold() for c in dict.fromkeys(cells)}
    present = sum(bool(words[cell]) for cell in cells)
    distinct = len(set(words.values()) - {""})
    for cell, text in words.items():
        if not isinstance(cell, str | int | float) or (not declared and _DATE.fullmatch(text)):
            held = "date or time" if is_date(cell) else "list, or some other object"
            raise InputError(
                f"{grid.at(list(cells).index(cell), column)} holds a {held}. {way_out}, "
                + f"hold out the latest rows by it with 'data.time={column}', " * is_date(cell)
                + "or replace it by a number."
            )
    if not declared:
        refuse_near_numbers(grid, column, "name it in data.categorical")
    if distinct > MOST_CATEGORIES or (not declared and distinct >= max(10, 0.6 * present)):
        keep = "" if distinct > MOST_CATEGORIES else ", or keep it with data.categorical"
        raise InputError(
            f"{grid.path}: the column {column} has {distinct} different texts in {present} rows, "
            f"as names or identifiers do. {way_out}{keep}. If it is prose, learn from it with "
            f"'data.text={column}' and model=pretrained."
        )
    return np.array([words[cell] for cell in cells], object)


def refuse_errors(grid: Grid, column: str) -> None:
    """A spreadsheet's error, such as #DIV/0!, is neither a category nor a label."""
    cells = grid.columns[column]
    for cell in dict.fromkeys(cells):
        if isinstance(cell, str) and cell.strip().casefold() in ERRORS:
            raise InputError(
                f"{grid.at(list(cells).index(cell), column)} holds the error {cell.strip()}. "
                f"Correct it, or read it as missing with 'data.missing_codes=[{cell.strip()}]'."
            )


def refuse_near_numbers(grid: Grid, column: str, way_out: str) -> None:
    """A column of text that was meant as numbers, such as (1.5), 1.5- or 3 kg."""
    cells = grid.columns[column]
    words = {c: word(c).casefold() for c in dict.fromkeys(cells) if not is_missing(c)}
    measured = [
        cell
        for cell, text in words.items()
        if re.match(r"[<>~(+-]?\s*\d", text) and not MOMENT.match(text)
    ]
    if len(measured) >= max(_MOST_RANGES, 0.8 * len(set(words.values()))):
        cell = next((cell for cell in measured if not marks_for(cell)), measured[0])
        raise InputError(
            f"{grid.at(list(cells).index(cell), column)}: {str(cell).strip()!r} is not a number, "
            f"in a column that looks like numbers. Correct it, or {way_out}."
        )


def read_names(grid: Grid, column: str, gaps: bool = False) -> Values:
    """Labels or clients. They keep their letter case, and two that look alike are refused."""
    cells = grid.columns[column]
    words = {cell: word(cell) for cell in dict.fromkeys(cells)}
    spellings: dict[str, str] = {}
    for cell, text in words.items():
        if is_missing(cell) and gaps:
            words[cell] = ""
            continue
        if is_missing(cell):
            raise InputError(f"{grid.at(list(cells).index(cell), column)} is missing. Fill it in.")
        look = look_of(text)
        if (first := spellings.setdefault(look, text)) != text:
            raise InputError(
                f"{grid.at(list(cells).index(cell), column)} has {text!r}, and an earlier row "
                f"{first!r}. Spell them alike, or make them differ by more than letter case or a "
                "last mark."
            )
    return np.array([words[cell] for cell in cells], object)


def counts_rows(values: Sequence[float] | Values) -> bool:
    return len(values) >= 10 and bool((np.diff(values) == 1).all())
