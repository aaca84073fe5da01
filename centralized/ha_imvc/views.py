"""Views as the algorithm holds them: the observed rows alone, standardised."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse.csgraph import connected_components

from fedlab.support.errors import InputError, listing

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
_LEAST_SPREAD = 1e-12  # of the mean: below it a column is constant, but for rounding


@dataclass(frozen=True)
class Views:
    mask: Mask  # [samples, views]: which are observed
    observed: list[Array]

    def __len__(self) -> int:
        return len(self.mask)

    def __iter__(self) -> Iterator[tuple[NDArray[np.intp], Array]]:
        """Yield, for each view, the indices of its observed samples and their rows."""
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
        """Concatenate the views. Missing rows become zeros, which are the standardised means."""
        edges = np.cumsum([0, *(x.shape[1] for x in self.observed)])
        whole = np.zeros((len(self), edges[-1]))
        for (rows, x), start, end in zip(self, edges, edges[1:]):
            whole[rows, start:end] = x
        return whole

    def scaling(self) -> tuple[list[Array], list[Array]]:
        """Return means and factors that give each view variance 1. Constant columns get 0."""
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
        """Centre and scale the views in place."""
        for x, mean, factor in zip(self.observed, means, factors):
            x -= mean
            x *= factor
        return self

    def require_linked(self) -> None:
        both = self.mask.T.astype(np.float32) @ self.mask.astype(np.float32)
        count, groups = connected_components(both > 0)
        if count > 1:
            raise InputError(
                f"No sample has both one of the views {listing(np.flatnonzero(groups == 0))} and "
                "one of the others, so their clusters cannot be matched."
            )


def read_views(Xs: Sequence[Any], mask: ArrayLike | None) -> Views:
    """Check and copy the views. A row is missing if it is all NaN, or False in `mask`."""
    require_list(Xs)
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


def require_list(Xs: Sequence[ArrayLike]) -> None:
    if not isinstance(Xs, list | tuple) or not Xs:
        raise InputError("Xs should be a list with an array for each view. For one view: [X].")


def column_names(Xs: Sequence[Any]) -> list[list[str] | None]:
    return [list(map(str, x.columns)) if hasattr(x, "columns") else None for x in Xs]


def _matrix(view: int, values: Any) -> NDArray[Any]:
    try:
        x = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if x.dtype.kind not in "buif":
            x = x.astype(np.float64, casting="unsafe" if x.dtype == object else "safe")
    except (TypeError, ValueError):
        raise InputError(f"View {view} should hold real numbers only.") from None
    if x.ndim != 2 or not x.size:
        raise InputError(f"View {view} should be samples by columns, and has the shape {x.shape}.")
    return x
