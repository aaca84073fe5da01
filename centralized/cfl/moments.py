"""All that CFL needs of its data: the moments of windows [target, past], by environment."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from centralized.cfl.logs import stretches
from centralized.cfl.series import windows
from fedlab.support.errors import InputError, listing

Array = NDArray[np.float64]
BLOCKS = 5
_LEAST_SPREAD = 1e-12  # of the mean: below it a column is constant, but for rounding


@dataclass(frozen=True)
class Moments:
    counts: NDArray[Any]  # [environments]
    means: Array  # [environments, width]
    scatter: Array  # about each environment's own mean, summed

    @classmethod
    def of(cls, environments: Iterable[Array]) -> Self:
        blocks = [block for block in environments if len(block)]
        means = np.array([block.mean(0) for block in blocks])
        centred = (block - mean for block, mean in zip(blocks, means))
        scatter: Any = sum(each.T @ each for each in centred)
        return cls(np.array([len(block) for block in blocks]), means, scatter)

    @property
    def mean(self) -> Array:
        return self.counts @ self.means / self.counts.sum()

    @property
    def within(self) -> Array:
        return self.scatter / self.counts.sum()

    @property
    def between(self) -> Array:
        shifts = self.means - self.mean
        return (shifts.T * self.counts) @ shifts / self.counts.sum()

    @property
    def total(self) -> Array:
        return self.within + self.between

    def constant(self) -> NDArray[np.bool_]:
        return np.sqrt(np.diag(self.total)) <= _LEAST_SPREAD * np.abs(self.mean)

    def spread(self) -> Array:
        return np.where(self.constant(), 1, np.sqrt(np.diag(self.total)))

    def standardised(self) -> "Moments":
        spread = self.spread()
        means = (self.means - self.mean) / spread
        return Moments(self.counts, means, self.scatter / np.outer(spread, spread))


def environments_of(
    x: Array, y: Array | None, labels: ArrayLike | None, runs: ArrayLike | None, lags: int
) -> list[Array]:
    """Each environment's windows: [y_t, x_t, ..., x_(t-lags+1)], with x_(t+1) for a missing y.

    No window crosses a change of the environment or of the run.
    """

    def cut(run: slice) -> Array:
        past = windows(x[run], lags + (y is None))
        past = past.reshape(len(past), past.shape[1] * past.shape[2])
        return past if y is None else np.hstack([y[run][lags - 1 :], past])

    names = _labels("environments", labels, len(x))
    found: dict[Any, list[Array]] = {}
    for run in stretches(names, _labels("runs", runs, len(x))):
        found.setdefault(names[run.start], []).append(cut(run))
    blocks = {name: np.concatenate(own) for name, own in found.items()}
    if 2 * sum(map(len, blocks.values())) < len(x) and sum(map(len, found.values())) > len(found):
        raise InputError(
            "The environment or the run changes every few rows, so most have no past. Sort the "
            "rows by those and then by time. If they have no order, give y and n_lags=1."
        )
    if labels is None:
        (whole,) = blocks.values()
        return np.array_split(whole, max(1, min(BLOCKS, len(whole) // 2)))
    if short := [name for name, block in blocks.items() if len(block) < 2]:
        raise InputError(f"These environments have too few rows in a row: {listing(short)}.")
    return list(blocks.values())


def _labels(argument: str, labels: ArrayLike | None, rows: int) -> NDArray[Any]:
    names = np.zeros(rows) if labels is None else np.asarray(labels)
    if names.shape != (rows,):
        raise InputError(f"{argument} has shape {names.shape}, for {rows} rows of X.")
    if any(name is None or name != name for name in set(names.tolist())):
        raise InputError(f"{argument} has a missing value.")
    return names


def require_enough(windows: int, width: int, rows: int) -> None:
    if windows <= width:
        raise InputError(
            f"Too few rows: n_samples={rows} gives {windows} windows, and their past has {width} "
            "numbers. It takes more windows than that, and better ten times as many."
        )


def require_variation(moments: Moments, targets: int, names: Sequence[str]) -> None:
    constant = moments.constant()
    if (columns := constant[targets:].reshape(-1, len(names)).any(0)).any():
        raise InputError(
            f"These columns are constant: {listing(np.array(names)[columns])}. Leave them out."
        )
    if constant[:targets].any():
        raise InputError("The target is constant, so nothing can predict it.")
