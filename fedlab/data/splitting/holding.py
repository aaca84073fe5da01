"""Choosing the samples to hold out. A unit is a set of samples that must stay on one side.

Each function takes an array for each property of the samples, and marks those that are held out.
A sample's lot is a random number, and those with the lowest lots go first.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.dataset import Indices

Marks = NDArray[np.bool_]


def by_share(strata: Indices, units: Indices, lots: NDArray[Any], share: float) -> Marks:
    """Hold out the whole units that come nearest to `share` of each stratum, but never all.

    A unit has the stratum and the lot of its first sample.
    """
    _, first, places, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    order = np.lexsort((lots[first], strata[first]))
    stratum, size = strata[first][order], sizes[order]
    totals = np.bincount(stratum, size)
    reached = np.cumsum(size) - (np.cumsum(totals) - totals)[stratum]
    held = np.zeros(len(first), bool)
    held[order] = (reached - size / 2 <= share * totals[stratum]) & (reached < totals[stratum])
    if not held.any() and 1 < len(first) < len(units):  # each unit is more than the share
        held[lots[first].argmin()] = True
    return held[places]


def by_lot(clients: Indices, units: Indices, lots: NDArray[np.float64], share: float) -> Marks:
    """Hold out the units whose lot, between 0 and 1, is below `share`.

    No other sample moves that cut, so sites that cannot see each other's rows put what they share
    on the same side. A client that would have no such unit gives the one with its lowest lot.
    """
    least = np.ones(clients.max() + 1)
    np.minimum.at(least, clients, lots)
    return np.isin(units, units[(lots < share) | (lots == least[clients])])


def by_time(clients: Indices, times: NDArray[np.float64], share: float) -> Marks:
    """Hold out each client's latest samples. Those of one moment stay together."""
    moments = np.unique(np.stack([clients, times], 1), axis=0, return_inverse=True)[1].ravel()
    held = np.zeros(len(times), bool)
    for rows in rows_by(clients):
        held[rows] = by_share(np.zeros(len(rows), np.int64), moments[rows], -times[rows], share)
    return held


def leaving_some(held: Marks, clients: Indices, units: Indices, lots: NDArray[Any]) -> Marks:
    """Give a client that has nothing left to train on its unit with the highest lot."""
    emptied = np.flatnonzero(~np.isin(clients, clients[~held]))
    last = [emptied[rows][lots[emptied[rows]].argmax()] for rows in rows_by(clients[emptied])]
    return held & ~np.isin(units, units[last])


def rows_by(owners: NDArray[Any]) -> list[Indices]:
    """The positions of each owner's samples."""
    order = np.argsort(owners, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(order) else []
