"""The usual monitors, each as charts on windows of standardised rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import linalg

from centralized.cfl.charts import Chart, limits_of, whitener
from centralized.cfl.moments import Array
from fedlab.data.series import windows

Charts = dict[str, Chart]
_RIDGE = 1e-6
_MOST_PLANTED = 40  # variables


def _flat(runs: Sequence[Array], length: int) -> Array:
    cut = np.concatenate([windows(run, length) for run in runs])
    return cut.reshape(len(cut), length * cut.shape[2])


def _covariance(x: Array) -> Array:
    return np.atleast_2d(np.cov(x.T, bias=True))


def pca(runs: Sequence[Array], variance: float, rows: int = 1) -> Charts:
    """With several `rows` it is dynamic PCA."""
    x = _flat(runs, rows)
    values, vectors = (each[..., ::-1] for each in np.linalg.eigh(_covariance(x)))
    kept = int(np.searchsorted(values.cumsum() / values.sum(), variance)) + 1
    scores = vectors[:, :kept] / np.sqrt(values[:kept])
    return {"T2": Chart(x.mean(0), scores), "SPE": Chart(x.mean(0), vectors[:, kept:])}


def mahalanobis(runs: Sequence[Array], rows: int) -> Charts:
    x = _flat(runs, rows)
    return {"D2": Chart(x.mean(0), whitener(_covariance(x), _RIDGE))}


def sfa(runs: Sequence[Array], rows: int, slow: float) -> Charts:
    """Slow feature analysis: the slow and the fast features, and the changes of each."""
    longer, variables = _flat(runs, rows + 1), runs[0].shape[1]
    width = rows * variables
    x, change = (
        longer[:, :width],
        np.eye(longer.shape[1], width) - np.eye(longer.shape[1], width, -variables),
    )
    steps = longer @ change
    speeds, features = linalg.eigh(
        steps.T @ steps / len(x), _covariance(x) + _RIDGE * np.eye(width)
    )
    moves = change @ features / np.sqrt(np.maximum(speeds, _RIDGE))
    charts = {}
    for name, part in (("", slice(kept := round(slow * width))), ("e", slice(kept, None))):
        charts[f"T{name}2"] = Chart(x.mean(0), features[:, part])
        charts[f"S{name}2"] = Chart(np.zeros(len(change)), moves[:, part])
    return charts


def cva(runs: Sequence[Array], rows: int, states: float) -> Charts:
    """Canonical variate analysis of as many past as future rows: the states, and the rest."""
    future, past = np.hsplit(_flat(runs, 2 * rows), 2)
    white_future, white_past = (whitener(_covariance(x), _RIDGE) for x in (future, past))
    cross = (past - past.mean(0)).T @ (future - future.mean(0)) / len(past)
    variates = white_past @ np.linalg.svd(white_past.T @ cross @ white_future)[0]
    kept = round(states * len(variates))
    return {
        "Ts2": Chart(past.mean(0), variates[:, :kept]),
        "Tr2": Chart(past.mean(0), variates[:, kept:]),
    }


_VARIANCES, _ROWS, _SHARES = (0.7, 0.8, 0.9, 0.95, 0.99), (2, 3, 4), (0.15, 0.3, 0.6)
GRIDS: dict[str, dict[str, Callable[[Sequence[Array]], Charts]]] = {
    "PCA, textbook": {"90% of variance": partial(pca, variance=0.9)},
    "PCA": {f"{v:.0%} of variance": partial(pca, variance=v) for v in _VARIANCES},
    "DPCA": {
        f"{rows} rows, {v:.0%} of variance": partial(pca, variance=v, rows=rows)
        for rows, v in product(_ROWS, _VARIANCES)
    },
    "SFA": {
        f"{rows} rows, {share:.0%} slow": partial(sfa, rows=rows - 1, slow=share)
        for rows, share in product(_ROWS, _SHARES)
    },
    "CVA": {
        f"{rows} rows, {share:.0%} states": partial(cva, rows=rows, states=share)
        for rows, share in product(_ROWS, _SHARES)
    },
    "Lagged Mahalanobis": {f"{rows} rows": partial(mahalanobis, rows=rows) for rows in _ROWS},
}
LONGEST_WINDOW = max(_ROWS)


@dataclass
class Baseline:
    setting: str
    charts: Charts
    mean: Array
    spread: Array

    def calibrate(self, runs: Sequence[Array], alpha: float) -> None:
        each = [self._values(run) for run in runs]
        values = {name: np.concatenate([own[name] for own in each]) for name in self.charts}
        self.limits = limits_of(values, alpha)

    def alarms(self, run: Array) -> NDArray[np.bool_]:
        raised = np.any([v > self.limits[name] for name, v in self._values(run).items()], 0)
        return np.pad(raised, (len(run) - len(raised), 0))

    def _values(self, run: Array) -> dict[str, Array]:
        length = max(len(chart.centre) for chart in self.charts.values()) // len(self.mean)
        cut = windows((run - self.mean) / self.spread, length)
        return {name: chart.values(cut) for name, chart in self.charts.items()}


def tuned(
    name: str, training: Sequence[Array], calibration: Sequence[Array], alpha: float, rng: Generator
) -> Baseline:
    """The setting that best finds sensor faults planted in the calibration run. No real fault
    has a say.
    """
    pooled = np.concatenate(training)
    mean, spread = pooled.mean(0), pooled.std(0)
    standard, candidates = [(run - mean) / spread for run in training], []
    for setting, build in GRIDS[name].items():
        charts = {key: chart for key, chart in build(standard).items() if chart.factor.size}
        candidates.append(Baseline(setting, charts, mean, spread))
        candidates[-1].calibrate(calibration, alpha)
    found = np.zeros(len(candidates))
    for faulty in _planted(max(calibration, key=len)[:500], spread, rng):
        found += [each.alarms(faulty)[LONGEST_WINDOW:].mean() for each in candidates]
    return candidates[int(found.argmax())]


def _planted(run: Array, spread: Array, rng: Generator) -> Iterator[Array]:
    """A bias, a drift, noise and a stuck value, in one variable at a time."""
    for column in rng.permutation(run.shape[1])[:_MOST_PLANTED]:
        own, size = run[:, column], 2 * spread[column]
        errors = (size, np.linspace(0, 2 * size, len(run)), size * rng.standard_normal(len(run)))
        for error in (*errors, own[0] - own):
            yield run + np.outer(np.broadcast_to(error, len(run)), np.arange(len(spread)) == column)
