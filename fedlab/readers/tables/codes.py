"""Values that stand for a missing one, such as -999."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.tables.grids import Grid, plain
from fedlab.support.errors import InputError, listing
from fedlab.support.units import counted

_USUAL = re.compile(r"-?(9+[78]?|7{3,}|8{3,})|-?9{2,}\.9+")
_MOST_CODES = 3  # at either end of a column's range


def without_codes(grid: Grid, codes: Sequence[float | str]) -> Grid:
    """Empty the cells that hold one of the codes. A code such as chol:0 is for that column."""
    columns = dict(grid.columns)
    for name, cells in grid.columns.items() if codes else ():
        own = {_spelt(re.sub(rf"^{re.escape(name)} ?: ?", "", plain(code))) for code in codes}
        if coded := {cell for cell in set(cells) if _spelt(cell) in own}:
            columns[name] = ["" if cell in coded else cell for cell in cells]
    return replace(grid, columns=columns)


def check_codes(codes: Sequence[float | str], columns: Collection[str]) -> None:
    for code in map(plain, codes):
        name, _, value = (part.strip() for part in code.rpartition(":"))
        if name and name not in columns and isinstance(_spelt(value), float):
            raise InputError(f"data.missing_codes: there is no column {name}.")


def refuse_codes(place: str, column: str, values: NDArray[np.float64]) -> None:
    if found := suspects(values):
        entries = ",".join(f"{column}:{code:.12g}" for code in found)
        rows = counted(int(np.isin(values, found).sum()), "row")
        raise InputError(
            f"{place}: the column {column} has {listing(f'{code:.12g}' for code in found)} in "
            f"{rows}, far from its other values. If that means missing, set "
            f"'data.missing_codes=[{entries}]'. If it is real, set 'data.keep=[{column}]'."
        )


def refuse_usual_codes(place: str, column: str, values: NDArray[np.float64]) -> None:
    """Refuse only what is spelled as -999 is, where far values may be what the user looks for."""
    if found := list(filter(is_usual_code, suspects(values))):
        raise unsettled(place, column, found)


def unsettled(place: str, column: str, found: Sequence[float]) -> InputError:
    spelt = ",".join(f"{code:.12g}" for code in found)
    return InputError(
        f"{place}: the column {column} has {spelt}, far from its usual values. If that means "
        f"missing, set 'data.missing_codes=[{spelt}]'. If not, set 'data.missing_codes=[]'."
    )


def suspects(values: NDArray[np.float64]) -> list[float]:
    """Return the values at the ends of the range that repeat and lie far outside the rest."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)

    def is_code(place: int, rest: NDArray[np.float64]) -> bool:
        value, repeats = distinct[place], counts[place] > 1
        if len(rest) < 2:  # a flag may be 0 or 99, but hardly 0 or -999
            return is_usual_code(value) and value < 0
        gap, spread = max(rest[0] - value, value - rest[-1]), rest[-1] - rest[0]
        if is_usual_code(value):
            is_alone = (value < 0 <= rest[0] and gap > spread / 100) or gap > spread / 4
            return bool(gap > 3 * spread or (repeats and is_alone and len(rest) >= 5))
        if value in (-1, -9) and rest[0] > 0 and len(rest) >= 3:
            return bool(repeats and gap > spread)
        is_nines = bool(_USUAL.fullmatch(f"{value:.12g}"))
        if is_nines and abs(value) > 9 and len(rest) >= 10:
            return bool(repeats and gap > spread)
        return bool(repeats and gap > 3 * spread and (is_nines or len(rest) >= 8))

    ends = product(range(_MOST_CODES + 1), repeat=2)
    for low, high in sorted(ends, key=sum, reverse=True):
        places = [*range(low), *range(len(distinct) - high, len(distinct))]
        rest = distinct[low : len(distinct) - high]
        if 0 < len(places) <= len(distinct) and all(is_code(place, rest) for place in places):
            return distinct[places].tolist()
    return []


def is_usual_code(value: float) -> bool:
    """Say whether it is spelled as -999, 9998 or 99999 are."""
    return abs(value) > 100 and bool(_USUAL.fullmatch(f"{value:.12g}"))


def _spelt(cell: Any) -> float | str:
    """A code is the same as -999, -999.0 or -999,00."""
    text = plain(cell).replace("\u2212", "-")
    return float(text.replace(",", ".")) if re.fullmatch(r"[+-]?\d+([.,]\d+)?", text) else text
