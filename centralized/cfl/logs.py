"""Files whose rows are in order of time, and the unbroken runs in them."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.data.own_files import by_client
from fedlab.readers.files import in_order
from fedlab.readers.measurements import Measurements, Reading, files_in, read_measurements
from fedlab.readers.tables.columns import MOMENT
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import InputError, listing

Sites = dict[str, list[NDArray[np.float64]]]  # each site's unbroken runs
_TIMES_READ, _PLACES_READ = 100, 8  # to parse all of a long log would take minutes
_MOST_STEPS_BACK = 0.4  # shuffled rows have half; midnight and a new site make a few


def stretches(*labels: NDArray[Any]) -> list[slice]:
    """Return slices of consecutive rows that have the same labels."""
    changes = np.any([each[1:] != each[:-1] for each in labels], 0)
    cuts = [0, *(np.flatnonzero(changes) + 1).tolist(), len(labels[0])]
    return [slice(*ends) for ends in pairwise(cuts)]


def read_log(
    path: Path, reading: Reading, column: str | None = None, names: list[str] | None = None
) -> Measurements:
    """Read the variables `names`, or else all numeric columns, none of which may be a clock."""
    log = read_measurements(path, reading, [column] if column else [])
    log = log.in_order(names) if names else log
    if not log.names:
        raise InputError(f"{path} has no column of numbers.")
    log.require_complete()
    for name, cells in log.left_out.items():
        places = range(0, len(cells), max(_TIMES_READ, -(-len(cells) // _PLACES_READ)))
        starts = (max(0, min(place, len(cells) - _TIMES_READ)) for place in places)
        if any(_runs_backwards(cells[start : start + _TIMES_READ]) for start in starts):
            raise InputError(
                f"{path}: the times in the column {name} are not in order. Sort the rows with the "
                "oldest first, or name the column in data.ignore if it is not the clock."
            )
    steps = np.diff(log.x, axis=0)
    clocks = np.flatnonzero((steps > 0).all(0) | (steps < 0).all(0))
    if not names and len(steps) >= 10 and clocks.size:
        raise InputError(
            f"{path}: the column {log.names[clocks[0]]} only ever "
            f"{'rises' if steps[0, clocks[0]] > 0 else 'falls'}, as a clock does. Leave it out "
            "with data.ignore, and keep the oldest row first."
        )
    return log


def after_gaps(log: Measurements) -> NDArray[np.bool_]:
    """Mark the rows that follow empty rows, where a logger may have been off.

    If every row follows an empty one, none is marked.
    """
    steps = np.diff(log.rows)
    return np.append(False, steps > (steps.min() if len(steps) else 0))


def read_sites(
    path: Path,
    reading: Reading,
    column: str | None,
    key: str,
    notes: list[str],
    fitted: list[str] | None = None,
) -> tuple[list[str], Sites, list[str]]:
    """Return the variables, each site's runs, and the names of all columns.

    Either each site has a file, or `column` names the sites. If the variables that were `fitted`
    are given, a file needs only those.
    """
    sites: Sites = {}
    names, headers = list[str](), list[str]()
    for site, file in by_client(files_in(path)).items():
        log = read_log(file, reading, column, fitted)
        if odd := sorted(set(names or log.names) ^ set(log.names)):
            raise InputError(f"Not every file of {path} has {listing(odd)}. Set data.ignore.")
        notes += log.notes
        headers += log.header
        x = log.in_order(names := names or log.names).x
        if column and plain(column) not in log.texts and not fitted:
            raise InputError(f"{file} has no column {column} ({key}).")
        owners = log.texts.get(plain(column or ""), np.full(len(x), site))
        if (unnamed := owners == "").any():
            raise InputError(f"{file}, row {log.rows[unnamed.argmax()]} has no {column}.")
        if len(stretches(owners)) > max(len(set(owners)), len(x) // 10):
            raise InputError(f"{file}: {column} changes every few rows. Sort by it, then by time.")
        if (starts := after_gaps(log)).any():
            rows = listing(np.array(log.rows)[starts])
            notes.append(f"{file.name}: a new run starts after empty rows, at row {rows}.")
        for part in stretches(owners, starts.cumsum()):
            sites.setdefault(str(owners[part.start]), []).append(x[part])
    return names, {site: sites[site] for site in in_order(set(sites))}, headers


def _runs_backwards(cells: Sequence[Any]) -> bool:
    """Return whether the times are out of order, read both day-first and month-first."""
    from dateutil.parser import parse

    texts = [text for cell in cells if MOMENT.match(text := plain(cell))]

    def share_back(day_first: bool) -> float:
        with warnings.catch_warnings(action="ignore"):  # of names of time zones
            times = [parse(text, dayfirst=day_first, ignoretz=True) for text in texts]
        back = [late < early for early, late in pairwise(times) if late != early]
        return sum(back) / len(back) if len(back) >= 5 else 0

    try:
        return min(share_back(False), share_back(True)) > _MOST_STEPS_BACK
    except (ValueError, OverflowError):  # they are no times
        return False
