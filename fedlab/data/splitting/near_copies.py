"""Finds samples that are almost equal: a row rounded otherwise, or a picture saved again.

Among ordinary samples, twice a distance holds at least twice as many pairs. Near copies show as a
gap instead: many pairs within some distance, and hardly any more within twice that.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.dataset import Column, Indices

_DIMENSIONS = 32  # a random projection keeps distances well enough to see a gap
_RADII = (0.25, 0.18, 0.12, 0.08, 0.04, 0.02, 0.01, 0.003)  # of the usual distance
MOST_SAMPLES, _MOST_DISTANCES = 100_000, 20_000_000
_LEAST_PAIRS, _MOST_GROWTH = 20, 1.25
_VISIT, _FURTHER = 0.6, (17, 19, 23, 25)  # a distance, and some numbers of rows
_NEIGHBOURS = 8  # links enough to hold a set of copies together


def find_near_copies(x: NDArray[Any], classes: int, standardise: bool) -> Indices:
    """Return, for each of some distinct samples, the position of the first that is nearly equal."""
    own = np.arange(len(x))
    if not _LEAST_PAIRS <= len(x) <= MOST_SAMPLES or x[0].size < 2:
        return own
    points = _projected(x.reshape(len(x), -1), standardise)
    if (radius := _gap(points)) is not None:
        from scipy.spatial import KDTree

        nearest = KDTree(points).query(points, _NEIGHBOURS, distance_upper_bound=radius)[1]
        linked = np.where(nearest < len(x), nearest, own[:, None])
        first = connected(np.repeat(own, _NEIGHBOURS), linked.ravel(), len(x))
    elif len(visits := _like_the_next(points)):
        first = connected(visits, visits + 1, len(x))
    else:
        return own
    sizes = np.bincount(first)
    # A few tight clusters are classes or kinds of sample, and not copies.
    are_small = sizes.max() <= len(x) / 10 and np.count_nonzero(sizes) >= 4 * classes
    return first if are_small else own


def scattered(x: NDArray[np.float64], columns: list[Column]) -> NDArray[np.float64]:
    """Return a table's columns in order of name, with categories at random places on a line."""
    x, rng = x.copy(), np.random.default_rng(0)
    order = np.argsort([column.name for column in columns])
    for place in order:
        if categories := columns[place].categories:
            x[:, place] = rng.permutation(len(categories))[x[:, place].astype(int)]
    return x[:, order]


def connected(one: Indices, other: Indices, count: int) -> Indices:
    """Return, for each of `count` samples, the first of those that the links join it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(one), bool), (one, other)), (count, count))
    sets = connected_components(graph, directed=False)[1]
    return np.unique(sets, return_index=True)[1][sets]


def _projected(x: NDArray[Any], standardise: bool) -> NDArray[np.float64]:
    """The result's root mean square distance is 1."""
    rng = np.random.default_rng(0)
    mean, spread = _moments(x, rng.permutation(len(x))[:2000])
    if len(mean) > _DIMENSIONS:
        weights = rng.standard_normal((len(mean), _DIMENSIONS))
    else:
        weights = np.eye(len(mean))
    if standardise:
        weights = weights / np.where(spread > 0, spread, 1)[:, None]
    blocks = np.array_split(x, 1 + x.size // 2**20)
    points = np.concatenate([np.nan_to_num(block - mean) @ weights for block in blocks])
    points -= points.mean(0)
    return points / (np.sqrt(2 * np.square(points).sum(1).mean()) or 1)


def _moments(x: NDArray[Any], rows: Indices) -> NDArray[np.float64]:
    """Return the means and standard deviations of these rows' finite values."""
    moments = []
    for columns in np.array_split(x, 1 + x.shape[1] // 1024, axis=1):  # to bound the memory
        sample = np.ma.masked_invalid(columns[rows].astype(np.float64))
        moments.append((sample.mean(0).filled(0), sample.std(0).filled(0)))
    return np.concatenate(moments, axis=1)


def _like_the_next(points: NDArray[np.float64]) -> Indices:
    """Return the rows that are close to the next, as one patient's visits are, if many are so
    and hardly any are close to a row a little further on, as those of a sorted class would be.
    """

    def close(lag: int) -> NDArray[np.bool_]:
        return np.linalg.norm(points[lag:] - points[:-lag], axis=1) < _VISIT

    if len(points) < 4 * max(_FURTHER) or (share := (found := close(1)).mean()) < 0.3:
        return np.empty(0, np.int64)
    return np.flatnonzero(found & (np.mean([close(lag).mean() for lag in _FURTHER]) < share / 20))


def _gap(points: NDArray[np.float64]) -> float | None:
    """Return the largest radius beyond which pairs are rare, judged from some of the samples."""
    asked = np.random.default_rng(0).permutation(len(points))[: _MOST_DISTANCES // len(points)]
    norms, near = np.square(points).sum(1), []
    for block in np.array_split(asked, 1 + len(asked) * len(points) // 2**21):
        squares = norms[block, None] + norms - 2 * points[block] @ points.T
        squares[np.arange(len(block)), block] = np.inf
        near.append(squares[squares < (2 * _RADII[0]) ** 2].astype(np.float32))
    squares = np.concatenate(near)
    for radius in _RADII:
        inner, outer = ((squares < each**2).sum() for each in (radius, 2 * radius))
        if inner >= max(_LEAST_PAIRS, len(asked) / 50) and outer <= _MOST_GROWTH * inner:
            return radius
    return None
