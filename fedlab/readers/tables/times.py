"""A column of dates or times, as numbers that have the same order."""

import datetime
import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.tables.grids import Grid, tidy
from fedlab.readers.tables.numbers import is_gap
from fedlab.support.errors import InputError

_DAY_AND_MONTH = re.compile(r"(\d\d?)([./-])(\d\d?)\2\d{2,4}\b")


def read_times(grids: list[Grid], column: str) -> NDArray[np.float64]:
    """Return seconds since 1970. The files of one data set may spell dates differently."""
    return np.concatenate([_read(grid, column) for grid in grids])


def _read(grid: Grid, column: str) -> NDArray[np.float64]:
    cells = grid.columns[column]
    day_first, seconds = _day_comes_first(grid, column), {}
    for cell in dict.fromkeys(cells):
        try:
            moment = _moment(cell, day_first)
        except (ValueError, OverflowError):
            problem = "is missing" if is_gap(cell) else f"holds {tidy(cell)!r}, which is no date"
            raise InputError(
                f"{grid.at(list(cells).index(cell), column)} {problem}. data.time needs a date "
                "such as 2024-03-31, or a number, in every row."
            ) from None
        seconds[cell] = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    return np.array([seconds[cell] for cell in cells])


def _moment(cell: Any, day_first: bool) -> datetime.datetime:
    from dateutil.parser import parse

    with suppress(ValueError):
        return datetime.datetime.fromisoformat(tidy(cell))
    day_first &= bool(_DAY_AND_MONTH.match(text := tidy(cell)))
    moment = parse(text, default=datetime.datetime(4, 1, 1), dayfirst=day_first, ignoretz=True)
    if moment.year == 4:
        raise ValueError("it has no year")
    return moment


def _day_comes_first(grid: Grid, column: str) -> bool:
    found = filter(None, (_DAY_AND_MONTH.match(tidy(cell)) for cell in set(grid.columns[column])))
    dates = sorted((int(each[1]), int(each[3]), each[2], each[0]) for each in found)
    by_day = any(first > 12 or mark == "." for first, _, mark, _ in dates)
    by_month = any(second > 12 for _, second, _, _ in dates)
    if by_day == by_month and (unsure := [text for a, b, _, text in dates if a != b]):
        raise InputError(
            f"{grid.path}: the column {column} does not show whether the day or the month comes "
            f"first in {unsure[0]}. Write its dates as in 2024-03-31."
        )
    return by_day
