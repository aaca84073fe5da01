"""Views as the algorithm holds them: the observed rows alone, standardised."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse.csgraph import connected_components

from fedlab.errors import InputError, listing

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
_LEAST_SPREAD = 1e-12  # of the mean: below it a column is constant, but for rounding
_WIDE = 3  # columns: with fewer, a row of zeros is no surprise


@dataclass(frozen=True)
class Views:
    mask: Mask  # [samples, views]: which are observed
    observed: list[Array]

    def __len__(self) -> int:
        return len(self.mask)

    def __iter__(self) -> Iterator[tuple[NDArray[np.intp], Array]]:
        """Each view's samples, and their rows."""
        return ((np.flatnonzero(seen), x) for seen, x in zip(self.mask.T, self.observed))

    def select(self, samples: Mask) -> "Views":
        return Views(self.mask[samples], [x[samples[rows]] for rows, x in self])

    def blocks(self, size: int) -> Iterator[tuple[slice, "Views"]]:
        starts = np.zeros(len(self.observed), int)
        for first in range(0, len(self), size):
            ends = starts + (mask := self.mask[first : first + size]).sum(0)
            own = [x[start:end] for x, start, end in zip(self.observed, starts, ends)]
            yield slice(first, first + size), Views(mask, own)
            starts = ends

    def filled(self) -> Array:
        """Side by side, with zeros, which are the means, for what is missing."""
        edges = np.cumsum([0, *(x.shape[1] for x in self.observed)])
        whole = np.zeros((len(self), edges[-1]))
        for (rows, x), start, end in zip(self, edges, edges[1:]):
            whole[rows, start:end] = x
        return whole

    def scaling(self) -> tuple[list[Array], list[Array]]:
        """Means and factors that give each view a total variance of 1. A constant column gets 0."""
        means, factors = [], []
        for view, x in enumerate(self.observed):
            if len(x) < 2:
                raise InputError(f"View {view} has {len(x)} samples. Leave it out.")
            mean, spread = x.mean(0), x.std(0)
            if not (varies := spread > _LEAST_SPREAD * np.abs(mean)).any():
                raise InputError(f"Every column of view {view} is constant. Leave it out.")
            means.append(mean)
            factors.append(varies / np.where(varies, spread, 1) / np.sqrt(varies.sum()))
        return means, factors

    def standardise(self, means: Sequence[Array], factors: Sequence[Array]) -> "Views":
        """In place."""
        for x, mean, factor in zip(self.observed, means, factors):
            x -= mean
            x *= factor
        return self

    def zero_rows(self) -> dict[int, int]:
        """By view, where there are several. Some data sets store a missing view so."""
        counts = {view: int((~x.any(1)).sum()) for view, x in enumerate(self.observed)}
        wide = (view for view, x in enumerate(self.observed) if x.shape[1] >= _WIDE)
        return {view: counts[view] for view in wide if counts[view] > 1}

    def require_linked(self) -> None:
        both = self.mask.T.astype(np.float32) @ self.mask.astype(np.float32)
        count, groups = connected_components(both > 0)
        if count > 1:
            raise InputError(
                f"No sample has both one of the views {listing(np.flatnonzero(groups == 0))} and "
                "one of the others, so their clusters cannot be matched."
            )


def read_views(Xs: Sequence[ArrayLike], mask: ArrayLike | None) -> Views:
    """Copies. A row is missing if it is all NaN, or False in `mask`, whatever it then holds."""
    if not isinstance(Xs, list | tuple) or not Xs:
        raise InputError("Xs should be a list with an array for each view. For one view: [X].")
    arrays = [_matrix(view, x) for view, x in enumerate(Xs)]
    if len(lengths := {len(x) for x in arrays}) > 1:
        raise InputError(
            f"The views have {listing(len(x) for x in arrays)} rows. Each needs one for every "
            "sample, of NaN where it is missing."
        )
    frames = {view: x.index for view, x in enumerate(Xs) if hasattr(x, "columns")}
    for (first, theirs), (view, own) in pairwise(frames.items()):
        if not own.equals(theirs):
            raise InputError(
                f"Views {first} and {view} differ in their index, and rows match by position. "
                "Give them one index with reindex, or pass arrays."
            )
    shape = (lengths.pop(), len(arrays))
    seen = np.ones(shape, bool) if mask is None else np.asarray(mask)
    if seen.shape != shape or not np.isin(seen, (0, 1)).all():
        raise InputError(f"mask should hold True or False, in the shape {shape}.")
    seen = seen.astype(bool)
    for view, x in enumerate(arrays):
        seen[:, view] &= ~np.isnan(x).all(1)
        if (bad := seen[:, view] & ~np.isfinite(x).all(1)).any():
            row = int(bad.argmax())
            column = int(np.isfinite(x[row]).argmin())
            raise InputError(
                f"View {view} has {x[row, column]} in row {row}, column {column}. A row is either "
                "whole or all NaN: fill that cell in, or blank the row."
            )
    if (empty := ~seen.any(1)).any():
        raise InputError(f"These rows have no view at all: {listing(np.flatnonzero(empty))}.")
    return Views(seen, [x[rows].astype(np.float64, copy=False) for x, rows in zip(arrays, seen.T)])


def column_names(Xs: Sequence[Any]) -> list[list[str] | None]:
    return [list(map(str, x.columns)) if hasattr(x, "columns") else None for x in Xs]


def _matrix(view: int, values: Any) -> NDArray[Any]:
    try:
        x = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        x = (
            x
            if x.dtype.kind in "buif"
            else x.astype(np.float64, casting="unsafe" if x.dtype == object else "safe")
        )
    except (TypeError, ValueError):
        raise InputError(f"View {view} should hold real numbers only.") from None
    if x.ndim != 2 or not x.size:
        raise InputError(f"View {view} should be samples by columns, and has the shape {x.shape}.")
    return x
