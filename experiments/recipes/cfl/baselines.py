"""The usual monitors, each as charts on windows of standardised rows."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import linalg

from centralized.cfl import CFLMonitor, lasting
from centralized.cfl.charts import Chart, values_for_limits, whitener
from centralized.cfl.moments import Array
from centralized.cfl.series import windows
from experiments.recipes.searching import Axis, Point, widening_search

Charts = dict[str, Chart]
Fault = tuple[int, Array]  # a variable, and its error in each row
_RIDGE = 1e-6
_MOST_PLANTED = 40  # variables
_TEXTBOOK, WITH_LASTING = "PCA, textbook", " with M and V"


def _flat(runs: Sequence[Array], length: int) -> Array:
    cut = np.concatenate([windows(run, length) for run in runs])
    return cut.reshape(len(cut), length * cut.shape[2])


def _covariance(x: Array) -> Array:
    return np.atleast_2d(np.cov(x.T, bias=True))


def pca(runs: Sequence[Array], variance: float, rows: int = 1) -> Charts:
    """Return the T2 and SPE charts of PCA. With several `rows` it is dynamic PCA."""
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
    x = longer[:, :width]
    change = np.eye(longer.shape[1], width) - np.eye(longer.shape[1], width, -variables)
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


class Family(NamedTuple):
    build: Callable[..., Charts]  # from the runs, and a value of each axis
    setting: str  # a format for those values
    axes: tuple[Axis, ...]  # the first is the rows of a window
    spans: int = 1  # the windows in one training sample: CVA reads a future as well as a past


def _pca(runs: Sequence[Array], rows: int, variance: float) -> Charts:
    return pca(runs, variance, rows)


def _sfa(runs: Sequence[Array], rows: int, slow: float) -> Charts:
    return sfa(runs, rows - 1, slow)


_ONE_ROW, _ROWS = Axis((1,)), Axis((2, 3, 4), above=(6, 8, 12, 16, 24, 32))
_VARIANCES = Axis((0.7, 0.8, 0.9, 0.95, 0.99), (0.1, 0.3, 0.5), (0.999, 0.9999, 0.99999))
_SHARES = Axis((0.15, 0.3, 0.6), (0.02, 0.04, 0.08), (0.8, 0.9, 0.95))
FAMILIES = {
    _TEXTBOOK: Family(_pca, "{1:g}% of variance", (_ONE_ROW, Axis((0.9,)))),
    "PCA": Family(_pca, "{1:g}% of variance", (_ONE_ROW, _VARIANCES)),
    "DPCA": Family(_pca, "{} rows, {:g}% of variance", (_ROWS, _VARIANCES)),
    "SFA": Family(_sfa, "{} rows, {:g}% slow", (_ROWS, _SHARES)),
    "CVA": Family(cva, "{} rows, {:g}% states", (_ROWS, _SHARES), spans=2),
    "Lagged Mahalanobis": Family(mahalanobis, "{} rows", (_ROWS,)),
}
USUAL_WINDOW = max(_ROWS.start)


@dataclass
class Baseline:
    setting: str
    charts: Charts
    mean: Array
    spread: Array
    averaged: str | None = None  # the chart whose residuals also get CFL's M and V
    length: int = 1  # the rows of those two

    @property
    def window(self) -> int:
        return max(len(chart.centre) for chart in self.charts.values()) // len(self.mean)

    def calibrate(self, runs: Sequence[Array], alpha: float) -> None:
        each = [self._values(run) for run in runs]
        values = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
        values = {name: own[~np.isnan(own)] for name, own in values.items()}
        self.limits = lasting.limits(values, alpha, self.length)

    def alarms(self, run: Array) -> NDArray[np.bool_]:
        raised = np.any([v > self.limits[name] for name, v in self._values(run).items()], 0)
        return np.pad(raised, (len(run) - len(raised), 0))

    def share_found(self, run: Array, faults: Sequence[Fault]) -> float:
        """Return the mean share of the run's rows that raise an alarm, over the faults.

        Residuals are linear, so a fault in one variable adds to those of the clean run.
        """
        skipped, variables = max(USUAL_WINDOW - self.window, 0) + 1, len(self.mean)
        cut = windows((run - self.mean) / self.spread, self.window)[skipped:]
        raised = np.zeros((len(faults), len(cut)), bool)
        for name, chart in self.charts.items():
            clean = chart.residuals(cut)
            for own, (column, error) in zip(raised, faults):
                factor = chart.factor[column::variables] / self.spread[column]
                lagged = windows(error[:, None], self.window)[skipped:, : len(factor), 0]
                faulty = clean + np.ascontiguousarray(lagged) @ factor
                own |= (values := np.einsum("ij,ij->i", faulty, faulty)) > self.limits[name]
                if name == self.averaged:
                    means, later = lasting.rolling(faulty, self.length), own[self.length - 1 :]
                    later |= self.length * np.square(means).sum(1) > self.limits["M"]
                    later |= lasting.rolling(values, self.length) > self.limits["V"]
        return float(raised.mean())

    def _values(self, run: Array) -> dict[str, Array]:
        cut = windows((run - self.mean) / self.spread, self.window)
        values = {name: chart.values(cut) for name, chart in self.charts.items()}
        if self.averaged:
            values |= lasting.values_of(self.charts[self.averaged], cut, self.length)
        return values


def rivals(
    training: Sequence[Array],
    calibration: Sequence[Array],
    monitor: CFLMonitor,
    rngs: Callable[[], Generator],
    longest: int | None,
) -> dict[str, Baseline | None]:
    """Return each family tuned, and again with M and V if the monitor has them."""
    found = dict[str, Baseline | None]()
    for name in FAMILIES:
        again = deepcopy(rng := rngs())  # both forms are tuned on the same faults
        found[name] = plain = tuned(name, training, calibration, monitor.alpha, rng, longest)
        if plain and name != _TEXTBOOK and monitor.limits_.keys() & lasting.NAMES:
            lengths = {-(-monitor.window // 2), monitor.window, 2 * monitor.window}
            found[name + WITH_LASTING] = with_lasting(
                plain, calibration, monitor.alpha, again, sorted(lengths)
            )
    return found


def with_lasting(
    plain: Baseline,
    calibration: Sequence[Array],
    alpha: float,
    rng: Generator,
    lengths: Sequence[int],
) -> Baseline | None:
    """Add M and V, on the chart and at the length that best find the planted faults."""
    clean, faults = _planted(calibration, plain.spread, rng)
    needed = values_for_limits(len(plain.charts) + len(lasting.NAMES), alpha)
    candidates = [
        replace(plain, setting=f"{plain.setting}; {n} values of {name}", averaged=name, length=n)
        for name in plain.charts
        for n in lengths
        if _count(calibration, plain.window + n - 1) >= needed
    ]
    for each in candidates:
        each.calibrate(calibration, alpha)
    return max(candidates, key=lambda each: each.share_found(clean, faults), default=None)


def tuned(
    name: str,
    training: Sequence[Array],
    calibration: Sequence[Array],
    alpha: float,
    rng: Generator,
    longest: int | None,
) -> Baseline | None:
    """Return the setting that best finds sensor faults planted in the calibration run.

    No real fault has a say. The search widens to windows of up to `longest` rows, or not at all
    if that is None. The result is None if no setting has enough calibration rows for its limits.
    """
    family, pooled = FAMILIES[name], np.concatenate(training)
    mean, spread = pooled.mean(0), pooled.std(0)
    standard, candidates = [(run - mean) / spread for run in training], dict[Point, Baseline]()
    clean, faults = _planted(calibration, spread, rng)

    def missed(rows: int, *shares: Any) -> float:
        charts = {n: c for n, c in family.build(standard, rows, *shares).items() if c.factor.size}
        if longest and _count(calibration, rows) < values_for_limits(len(charts), alpha):
            return np.inf
        setting = family.setting.format(rows, *(100 * share for share in shares))
        candidates[rows, *shares] = own = Baseline(setting, charts, mean, spread)
        own.calibrate(calibration, alpha)
        return -own.share_found(clean, faults)

    def is_possible(rows: int) -> bool:
        fits = _count(training, family.spans * rows) > rows * len(mean)
        return fits and rows <= min(longest or 0, len(clean) // 2)

    rows, *others = family.axes if longest else (Axis(axis.start) for axis in family.axes)
    rows = rows._replace(above=list(filter(is_possible, rows.above)))
    found = widening_search(lambda points: (missed(*point) for point in points), rows, *others)
    return candidates.get(found.best)


def _count(runs: Sequence[Array], rows: int) -> int:
    return sum(max(0, len(run) - rows + 1) for run in runs)


def _planted(runs: Sequence[Array], spread: Array, rng: Generator) -> tuple[Array, list[Fault]]:
    """Return a normal run, and for its variables a bias, a drift, noise and a stuck value."""
    run, faults = max(runs, key=len)[:500], list[Fault]()
    for column in rng.permutation(run.shape[1])[:_MOST_PLANTED]:
        own, size = run[:, column], 2 * spread[column]
        errors = (size, np.linspace(0, 2 * size, len(run)), size * rng.standard_normal(len(run)))
        faults += [(int(column), np.broadcast_to(e, len(run))) for e in (*errors, own[0] - own)]
    return run, faults
