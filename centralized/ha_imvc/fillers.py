"""Filler rows, which stand in for a missing view: zeros, a code such as -999, or the mean row."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from centralized.ha_imvc.views import Array, Mask, Views
from fedlab.support.errors import InputError, listing

Numbers = NDArray[np.integer[Any]]
FillerRows = Literal["missing", "observed"] | None
_CHANCE, _DEPENDENCE = 1e-4, 3  # columns go together, so a row may be that much more common
_LEAST_REPEATS, _LEAST_SHARE = 5, 0.01  # of a filler that is known by its repeats alone
_RARE, _NOTABLE = 0.01, 0.05  # a row expected more often than the first needs the second share
_ROUNDS = 20
_NEAR = 0.01  # standard deviations: a mean may have been rounded
_MOST_EXAMINED = 100  # the commonest rows of a view


def find_fillers(views: Views, least: int = 0) -> list[Array]:
    """Return each view's filler rows, as a (fillers, columns) array.

    A view of fewer than `least` rows has none.
    """
    groups = np.full(views.mask.shape, -1)
    for view, (rows, x) in enumerate(views):
        groups[rows, view] = _groups(x)
    samples = np.unique(groups, axis=0, return_inverse=True)[1].ravel()
    return [
        _fillers(x, groups[rows, view], samples[rows]) if len(x) >= least else x[:0]
        for view, (rows, x) in enumerate(views)
    ]


def with_zeros(views: Views, fillers: list[Array]) -> list[Array]:
    """Add the row of zeros for each view in which it would be a filler, should it turn up."""
    found = []
    for x, own in zip(views.observed, fillers):
        zeros = np.zeros((1, x.shape[1]))
        is_filler = (
            x.shape[1] > 2 and len(x) > 0 and x.any(1).all() and _is_surprising(zeros[0], 1, x)
        )
        found.append(np.vstack([own, zeros]) if is_filler and own.any(1).all() else own)
    return found


def without_fillers(
    views: Views, fillers: list[Array], choice: FillerRows, key: str, names: Sequence[object]
) -> Views:
    """Treat the fillers as missing, or refuse them if the user has not chosen with `key`."""
    mask, found = views.mask.copy(), []
    for view, ((rows, x), own) in enumerate(zip(views, fillers)):
        for filler in own:
            if (equal := (x == filler).all(1)).any():
                mask[rows[equal], view] = False
                shown = listing((f"{value:g}" for value in filler), 3)
                found.append(f"view {names[view]} has {equal.sum()} rows of ({shown})")
    if not found:
        return views
    if choice is None:
        raise InputError(
            f"Some rows look like fillers for missing views: {listing(found)}. Write NaN in them, "
            f"or fit with {key}=missing. If they were measured, fit with {key}=observed."
        )
    if (empty := ~mask.any(1)).any():
        raise InputError(f"These rows hold nothing but fillers: {listing(np.flatnonzero(empty))}.")
    return Views(mask, [x[mask[rows, view]] for view, (rows, x) in enumerate(views)])


def _groups(x: Array) -> Numbers:
    """Number the distinct rows."""
    numbers: dict[int, int] = {}
    hashes = (hash((row + 0).tobytes()) for row in x)  # adding 0 turns -0.0 into 0.0
    return np.array([numbers.setdefault(each, len(numbers)) for each in hashes], int)


def _fillers(x: Array, groups: Numbers, samples: Numbers) -> Array:
    """`samples` numbers the rows so that copies of a whole sample, in all views, are equal."""
    _, firsts, counts = np.unique(groups, return_index=True, return_counts=True)
    if len(counts) < 2:
        return x[:0]
    usual, width = np.median(counts), x.shape[1]
    common = counts >= max(_LEAST_REPEATS * usual, _LEAST_SHARE * len(x))
    # Where rows are coarse, as counts and categories are, some are common by nature.
    is_fine = counts[counts <= usual].sum() > counts[~common].sum() / 2 and usual < _LEAST_REPEATS
    flat: Mask = (np.ptp(x, axis=1) == 0)[firsts] & (width > 1)
    examined = np.flatnonzero((counts > 1) | (flat & (width > 2)))
    order = np.lexsort((-counts[examined], ~flat[examined]))
    found = []
    for group in examined[order[:_MOST_EXAMINED]]:
        if width > 1 and not (flat[group] or common[group] or counts[group] > 2 * usual):
            continue
        own = groups == group
        row, others = x[firsts[group]], x[~own]
        is_code = flat[group] and (row[0] == 0 or (row[0] not in others and _is_whole(row)))
        is_mean = width > 1 and (np.abs(row - others.mean(0)) <= _NEAR * others.std(0)).all()
        different = len(np.unique(samples[own]))
        if is_code or is_mean or _is_far(row, others):
            found += [row] if _is_surprising(row, counts[group], others) else []
        elif is_fine and common[group] and different >= _LEAST_REPEATS:
            found += [row] if _is_surprising(row, different, others) else []
    return np.reshape(found, (len(found), width))


def _is_whole(row: Array) -> bool:
    return not (row % 1).any()


def _is_far(row: Array, others: Array) -> bool:
    """Return whether each value lies outside the other rows' range by more than that range."""
    low, high, span = others.min(0), others.max(0), np.ptp(others, axis=0)
    return bool(((span > 0) & ((row < low - span) | (row > high + span))).all())


def _is_surprising(row: Array, count: int, others: Array) -> bool:
    """Return whether the row is far more common than its values' shares in their columns imply."""
    matches, expected = (others == row).sum(0), 0.0
    for _ in range(_ROUNDS):  # its natural copies count towards those shares
        rows = len(others) + expected
        expected = min(count, rows * np.prod((matches + expected) / rows))
    if expected > _RARE and count < _NOTABLE * len(others):
        return False
    return bool(stats.poisson.sf(count - 1, _DEPENDENCE * expected) < _CHANCE)
