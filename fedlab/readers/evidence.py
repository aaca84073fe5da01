"""Signs in the data itself that some samples belong together, whatever their columns are called.

`labels` are the positions of classes, or real numbers.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.dataset import Indices
from fedlab.readers.files import numbered

_MOST_PARTS = 6  # of a name


def gives_the_label_away(
    values: NDArray[np.float64], labels: NDArray[Any], others: NDArray[np.float64]
) -> bool:
    """Say whether rows of one value share their label, while those of the next value do not.

    A measurement's effect changes little from one value to the next, and a patient's number has no
    such order. A diagnosis has none either, but its rows do not resemble each other in the `others`
    of their inputs, as one patient's rows do.
    """
    known = np.flatnonzero(~np.isnan(values))
    known = np.random.default_rng(0).permutation(known)  # or a sorted file would decide the pairs
    order = known[np.argsort(values[known], kind="stable")]
    is_same = np.diff(values[order]) == 0
    within, between = int(is_same.sum()), int((~is_same).sum())
    if between < 7 or within < len(order) / 5 or _commonest(values[known]) > len(order) / 5:
        return False
    steps, by_chance = _differences(labels[order]), _differences(labels[known])
    same, other = steps[is_same].mean(), steps[~is_same].mean()
    is_clear = other - same > 3.5 * by_chance.std() * (1 / within + 1 / between) ** 0.5
    if other <= by_chance.mean() / 3:
        return False
    if same < other / 10:
        is_sure = within * by_chance.mean() >= 15  # chance would have given that many differences
        return bool(is_clear or (is_sure and resemble(others[order], is_same)))
    has_small_groups = between >= 30 and between**2 >= len(order)
    is_likely = has_small_groups and is_clear and same < 0.6 * other
    return bool(is_likely and resemble(others[order], is_same))


def resemble(x: NDArray[np.float64], pairs: NDArray[np.bool_]) -> bool:
    """Say whether those neighbouring rows that `pairs` marks are far more alike than any two."""
    known = np.ma.masked_invalid(x)
    ratios = np.square(known[1:] - known[:-1])[pairs].mean(0) / (2 * known.var(0))
    return bool(ratios.count() and ratios.mean() < 0.7)


def repeat(groups: NDArray[np.uint64]) -> bool:
    """Say whether the groups bind a good part of the samples together."""
    named = groups[groups != 0]
    return len(named) - len(np.unique(named)) > len(groups) / 10


def drift(x: NDArray[np.float64], labels: NDArray[Any]) -> bool:
    """Say whether inputs and labels both change slowly from row to row, as in a series."""
    shuffled = np.random.default_rng(0).permutation(labels)
    is_slow = _differences(labels).mean() < _differences(shuffled).mean() / 2
    return bool(is_slow and len(x) >= 50 and resemble(x, np.ones(len(x) - 1, bool)))


def follows_sorted_labels(values: NDArray[np.float64], labels: Indices, files: Indices) -> bool:
    """Say whether the rows are sorted by label and the column by row, so one gives the other."""
    same_file = np.diff(files) == 0
    changes, steps = int((np.diff(labels) != 0)[same_file].sum()), np.diff(values)[same_file]
    if not 0 < changes < len(np.unique(labels)) * (files.max() + 1) or changes > len(labels) / 10:
        return False
    fewer, more = sorted(((steps > 0).sum(), (steps < 0).sum()))
    return bool(more >= 20 and not fewer)


def shared_beginnings(names: Sequence[str], labels: NDArray[Any]) -> list[str] | None:
    """Return the beginning of each name, such as P001 of P001_V2, if that makes a group.

    It is the shortest that has many values, each with a few samples that mostly share their label.
    """
    parts = [re.findall(r"[^\W_]+[\W_]*", name)[: _MOST_PARTS + 1] for name in names]
    least = 8 if labels.dtype.kind == "f" else max(8, 3 * len(np.unique(labels)))
    shuffled = np.random.default_rng(0).permutation(len(names))
    by_chance = _differences(labels[shuffled])
    for count in range(1, max(map(len, parts))):
        beginnings = [re.sub(r"[\W_]+$", "", "".join(each[:count])) for each in parts]
        distinct, codes = numbered(beginnings)
        order = shuffled[np.argsort(codes[shuffled], kind="stable")]
        within = _differences(labels[order])[np.diff(codes[order]) == 0]
        if len(distinct) < least or _commonest(codes) > len(codes) / 5 or not len(within):
            continue
        lead = by_chance.mean() - within.mean()
        if lead > max(0.3 * by_chance.mean(), 4 * by_chance.std() / len(within) ** 0.5):
            return beginnings
    return None


def _differences(labels: NDArray[Any]) -> NDArray[np.float64]:
    steps = np.diff(labels.astype(float))
    return np.abs(steps) if labels.dtype.kind == "f" else (steps != 0).astype(float)


def _commonest(values: NDArray[Any]) -> int:
    return int(np.unique(values, return_counts=True)[1].max())
