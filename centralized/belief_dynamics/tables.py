"""A grid or a plain table as rows of (N, m, y), and the same with one part left out at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from centralized.belief_dynamics.grid import BeliefGrid
from centralized.belief_dynamics.surfaces import Array
from fedlab.support.errors import InputError

COLUMNS = ("shots", "magnitude", "probability")
_MOST_PARTS = 30


def rows_of(data: Any, names: Sequence[str] = ()) -> Array:
    """`names` are what a message calls the rows."""
    try:
        if isinstance(data, BeliefGrid):
            rows = data.table()
        elif hasattr(data, "keys"):  # a dict or a data frame
            rows = np.stack([np.asarray(data[name], float) for name in COLUMNS], 1)
        else:
            rows = np.array(data, float)
    except (KeyError, TypeError, ValueError):
        rows = np.zeros(0)
    if rows.ndim != 2 or rows.shape[1] != 3:
        raise InputError(
            "This takes a BeliefGrid, or the numeric columns shots, magnitude and probability."
        )
    faulty = ~np.isfinite(rows).all(1) | (rows[:, 0] < 0) | (rows[:, 2] < 0) | (rows[:, 2] > 1)
    if faulty.any():
        first = int(faulty.argmax())
        raise InputError(
            f"{names[first] if names else f'Row {first + 1}'} is {rows[first].tolist()}. All three "
            "should be finite, the shots at least 0, and the probability from 0 to 1."
        )
    shots, magnitudes = (len(np.unique(column)) for column in rows.T[:2])
    require_size(shots, magnitudes, len(np.unique(rows[:, :2], axis=0)))
    return rows


def cells_of(rows: Array) -> tuple[Array, Any]:
    """A row with the mean of each pair (N, m), and the place of that pair's first row."""
    pairs, first, owners = np.unique(rows[:, :2], True, True, axis=0)
    owners = owners.ravel()
    return np.column_stack([pairs, np.bincount(owners, rows[:, 2]) / np.bincount(owners)]), first


def require_size(shots: int, magnitudes: int, cells: int) -> None:
    if shots < 2 or magnitudes < 3 or cells < 6:
        raise InputError(
            "A fit takes at least 2 numbers of shots, 3 magnitudes and 6 cells, not "
            f"{shots}, {magnitudes} and {cells}."
        )


def jackknife(data: Any, rows: Array) -> list[Array]:
    """A grid loses whole contexts, which all its cells share. A table loses rows, each with its
    copies, which would otherwise narrow the intervals.
    """
    if isinstance(data, BeliefGrid) and (count := data.log_odds.shape[2]) > 1:
        parts = np.arange(count) % _MOST_PARTS
        return [
            replace(data, log_odds=data.log_odds[:, :, parts != p]).table()
            for p in np.unique(parts)
        ]
    distinct, units = np.unique(rows, axis=0, return_inverse=True)
    # Outcomes of trials, or shares of a few, are equal by nature. Other equal rows are copies.
    if len(np.unique(rows[:, 2])) <= len(distinct) / 2 or len(distinct) == len(rows):
        units = np.lexsort(rows.T).argsort()  # so that the order of the rows does not matter
    else:
        units = np.lexsort(distinct.T).argsort()[units.ravel()]
    parts = np.random.default_rng(0).permutation(units.max() + 1)[units] % _MOST_PARTS
    return [rows[parts != part] for part in np.unique(parts)]
