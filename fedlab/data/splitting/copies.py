"""Tells copies of one sample from samples that are equal by nature.

Two rows with the same sex, ward and age are two patients. Two with the same thirty measurements
are one. The difference is whether the columns are coarse enough to explain the equal rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.readers import hashing
from fedlab.readers.dataset import Hashes, Indices

_MOST_PARTS = 48  # into which a sample is cut to see how coarse it is
_EXCESS = 3  # times the equal pairs that chance explains
_FEW = 32  # different samples of whole numbers, which are then one category each
_OFTEN = 5  # rows for each different one, from which a few samples with fractions may be traits


def find_copies(x: NDArray[Any], labels: NDArray[Any], hashes: Hashes) -> Indices:
    """Return, for each sample, the position of the first of its copies, which may be its own."""
    _, first, places, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    own = np.arange(len(hashes))
    # One value that is far more common than the others is a default, such as a blank image.
    # So is a row in which nothing is known.
    is_default = counts >= max(20, len(hashes) / 20, 20 * np.median(counts))
    repeated = np.flatnonzero(counts > 1)
    is_default[repeated] |= np.isnan(x[first[repeated]]).all(tuple(range(1, x.ndim)))
    rows = own[~is_default[places]]
    if counts[~is_default].max(initial=1) == 1:
        return own
    if _are_natural(x[rows] if is_default.any() else x, labels[rows], hashes[rows]):
        return own
    return np.where(is_default[places], own, first[places])


def _are_natural(x: NDArray[Any], labels: NDArray[Any], hashes: Hashes) -> bool:
    x, everyone = x.reshape(len(x), -1), len(x) * (len(x) - 1) / 2
    equal, distinct = _equal_pairs(hashes), np.unique(hashes, return_index=True)[1]
    is_whole = not (np.nan_to_num(x[distinct[:1000]]) % 1).any()
    if len(distinct) == 1 or (is_whole and (len(distinct) <= _FEW or x.shape[1] == 1)):
        return True
    if is_whole or (len(distinct) <= _FEW and len(x) >= _OFTEN * len(distinct)):
        # Copies share their label. Different people with the same few traits often do not.
        named = hashing.of_named("label", hashing.of_numbers(labels.astype(float)))
        if (1 - _equal_pairs(hashes + named) / equal) * 4 > 1 - _equal_pairs(named) / everyone:
            return True
    if x.shape[1] == 1:  # rounded numbers are as often equal as they are one step apart
        values, counts = np.unique(x, return_counts=True)
        steps = np.nan_to_num(np.diff(values), nan=np.inf)
        return bool(equal <= _EXCESS * (counts[1:] * counts[:-1])[steps < 1.5 * steps.min()].sum())
    for part in _parts(x):
        # If the part is independent of the rest, the pairs that agree on one, the other, both or
        # neither form a table whose odds ratio is 1.
        one, other = (_equal_pairs(each) - equal for each in (part, hashes - part))
        if equal * (everyone - equal - one - other) <= _EXCESS * one * other > 0:
            return True
    return False


def _parts(x: NDArray[Any]) -> Iterator[Hashes]:
    """Yield the hashes of each column or block of columns, and of all those up to it."""
    edges = np.linspace(0, x.shape[1], min(x.shape[1], _MOST_PARTS) + 1).astype(int)
    so_far = np.zeros(len(x), np.uint64)
    for start, stop in zip(edges, edges[1:]):  # noqa: RUF007
        yield (part := hashing.of_rows(x, start, stop))
        yield (so_far := so_far + part)


def _equal_pairs(hashes: Hashes) -> float:
    counts = np.unique(hashes, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1)) / 2
