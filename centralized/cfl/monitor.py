"""A process monitor on CFL's features."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from centralized.arguments import defaults_of, require
from centralized.cfl import lasting
from centralized.cfl import moments as stats
from centralized.cfl.charts import (
    NAMES,
    Chart,
    charts_of,
    falls_of,
    values_for_limits,
)
from centralized.cfl.learner import CausalFeatureLearner, variable_names
from centralized.cfl.moments import Array, Moments
from centralized.cfl.repeats import passages, repeats
from centralized.cfl.series import windows
from centralized.cfl.shifts import Shifts, find_shifts
from centralized.estimators import Saveable
from fedlab.config.schema import Count, Inside
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import InputError, listing

STATISTICS = (*NAMES, *lasting.NAMES)
_TIE = 1e-9
# A fit on n windows of p numbers gives new rows statistics of about n / (n - p) times p. With
# fewer windows than this in a fold for each number, its limits are over 1.5 times too wide.
_LEAST_WINDOWS = 1.4
_LEARNER = defaults_of(CausalFeatureLearner)


@dataclass(frozen=True)
class Readings:
    """A monitor's output for each row. Warm-up rows have no past, so they are NaN and no alarm."""

    values: dict[str, Array]  # by statistic
    excess: Array  # the largest ratio of a statistic to its limit
    warm_up: NDArray[np.bool_]
    alarms: NDArray[np.bool_]
    contributions: Array  # [rows, variables]: the share of an alarm that each explains, else 0

    @property
    def suspects(self) -> NDArray[np.bool_]:
        """A [rows, variables] mask of each alarm's top contributor, or of several if they tie."""
        most = self.contributions.max(1, keepdims=True)
        return (self.contributions >= most - _TIE) & self.alarms[:, None]


class CFLMonitor(OutlierMixin, Saveable):  # type: ignore[misc]
    """Raises an alarm when a statistic of the last rows passes its limit.

    Parameters
    ----------
    statistics : of "T2" (the features), "R" (the rest of the past), "E" (the forecast's error),
        "M" (the mean of the last errors) and "V" (their size).
    window : the errors that M and V read. Those two have no value before so many rows.
    alpha : the share of normal rows that may raise an alarm.
    ignore_shifts : whether every statistic ignores the directions in which the training
        environments' means differ. At `invariance=0` none is ignored.
    n_components, n_lags, invariance, ridge : as for `CausalFeatureLearner`.

    Attributes
    ----------
    learner_ : the fitted `CausalFeatureLearner`.
    shifts_ : (shifts, columns), the directions that are ignored, in the data's units.
    limits_ : by statistic. `fit` cross-validates them, and `calibrate` sets them from another run.
        They are empty after a fit on too few rows for `alpha`, and nothing can then be scored.
        M and V need more rows than the others, and have no limit and no say without them.
    variables_ : the columns' names, in the order of `Readings.contributions`.
    """

    def __init__(
        self,
        statistics: Sequence[str] = STATISTICS,
        *,
        window: int = 24,
        alpha: float = 0.01,
        ignore_shifts: bool = True,
        n_components: int = _LEARNER.n_components,
        n_lags: int = _LEARNER.n_lags,
        invariance: float = _LEARNER.invariance,
        ridge: float = _LEARNER.ridge,
    ) -> None:
        self.statistics = statistics
        self.window = window
        self.alpha = alpha
        self.ignore_shifts = ignore_shifts
        self.n_components = n_components
        self.n_lags = n_lags
        self.invariance = invariance
        self.ridge = ridge

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        environments: ArrayLike | None = None,
        runs: ArrayLike | None = None,
    ) -> Self:
        """Fit on normal operation. `y` is ignored; the rest is as in `CausalFeatureLearner.fit`."""
        self._check_parameters()
        x = validate_data(self, X, dtype=np.float64)
        blocks = stats.environments_of(x, None, environments, runs, self.n_lags)
        stats.require_enough(sum(map(len, blocks)), self.n_lags * x.shape[1], len(x))
        self._fit_moments(Moments.of(blocks), variable_names(self), environments is not None)
        self._fitted_passages = passages([x])  # never saved
        rows = sum(map(len, blocks))
        width = max(self.n_lags * x.shape[1], x.shape[1] + len(self.learner_.components_))
        in_a_fold = rows * (1 - 1 / stats.BLOCKS)
        if rows >= self._rows_for_limits() and in_a_fold > _LEAST_WINDOWS * width:
            values = self._held_out_values(blocks, whole=environments is None)
            self.limits_ = self._limits(values)
        return self

    def calibrate(self, X: ArrayLike, runs: ArrayLike | None = None) -> Self:
        """Sets the limits from normal operation that `fit` has not seen. No window crosses a
        change in `runs`, so label each environment's rows with it.
        """
        require(Inside, alpha=self.alpha)
        blocks = stats.environments_of(x := self._rows(X), None, None, runs, self._past)
        cut = np.concatenate(blocks).reshape(-1, self._past + 1, x.shape[1])
        if len(cut) < (needed := self._rows_for_limits()):
            raise InputError(
                f"Limits at alpha={self.alpha} take at least {needed + self._past} normal rows, "
                f"and there are {len(x)}. Give more, or raise alpha."
            )
        if repeats(passages([x]), getattr(self, "_fitted_passages", set())):
            raise InputError(
                "These rows repeat those of the fit, and their limits would be too tight. "
                "Calibrate on other normal rows."
            )
        self.limits_ = self._limits(self._values(self._charts(), cut))
        return self

    def read(self, X: ArrayLike) -> Readings:
        """Return the statistics, alarms and contributions of one run."""
        return self._read(self._rows(X), 0)

    def stream(self) -> "Stream":
        """Return a `Stream` that scores rows as they arrive. Each stream keeps its own past."""
        check_is_fitted(self)
        return Stream(self)

    def score_samples(self, X: ArrayLike) -> Array:
        """Return minus the largest ratio of a statistic to its limit, and 0 for warm-up rows."""
        return -np.nan_to_num(self._read(self._rows(X), 0, explain=False).excess)

    def decision_function(self, X: ArrayLike) -> Array:
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """Return -1 for each row that raises an alarm, and +1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @property
    def _past(self) -> int:
        """The earlier rows that the longest statistic reads."""
        return max(len(own.centre) for own in self._charts().values()) // self.n_features_in_ - 1

    def _charts(self) -> dict[str, Chart]:
        return {name: Chart(*chart) for name, chart in self.charts_.items()}

    def _rows_for_limits(self) -> int:
        if instant := self.charts_.keys() & set(self.statistics):
            return values_for_limits(len(instant), self.alpha)
        return values_for_limits(len(self.statistics), self.alpha) + self.window - 1

    def _values(self, charts: dict[str, Chart], cut: Array) -> dict[str, Array]:
        values = {name: chart.values(cut) for name, chart in charts.items()}
        if "E" in charts and set(lasting.NAMES) & set(self.statistics):
            values |= lasting.values_of(charts["E"], cut, self.window)
        return {name: own for name, own in values.items() if name in self.statistics}

    def _limits(self, values: dict[str, Array]) -> dict[str, float]:
        values = {name: own[~np.isnan(own)] for name, own in values.items()}
        if min(map(len, values.values())) < values_for_limits(len(values), self.alpha):
            values = {name: own for name, own in values.items() if name in NAMES}
        return lasting.limits(values, self.alpha, self.window) if values else {}

    def _check_parameters(self) -> None:
        self._new_learner()._check_parameters()
        require(Inside, alpha=self.alpha)
        require(Count, window=self.window)
        require(bool, ignore_shifts=self.ignore_shifts)
        if isinstance(self.statistics, str) or not set() < set(self.statistics) <= set(STATISTICS):
            raise InputError(
                f"statistics should list some of {STATISTICS}, not {self.statistics!r}."
            )

    def _new_learner(self) -> CausalFeatureLearner:
        return CausalFeatureLearner(
            self.n_components, n_lags=self.n_lags, invariance=self.invariance, ridge=self.ridge
        )

    def _shifts(self, moments: Moments, named: bool = True, count: int | None = None) -> Shifts:
        if not (self.ignore_shifts and self.invariance) or count == 0:
            return Shifts.none(self.n_features_in_)
        return find_shifts(moments, self.n_features_in_, self.ridge, named=named, count=count)

    def _solve(
        self, moments: Moments, shifts: Shifts
    ) -> tuple[CausalFeatureLearner, dict[str, Chart]]:
        learner = self._new_learner()._solve(moments, self.n_features_in_)
        charts = charts_of(moments, learner.components_, shifts, self.ridge)
        needed = {"E" if name in lasting.NAMES else name for name in self.statistics}
        if not (chosen := {name: charts[name] for name in charts if name in needed}):
            raise InputError(
                f"The features and the shifts leave nothing for {listing(self.statistics)}. Lower "
                "n_components, raise n_lags, or add another statistic."
            )
        return learner, chosen

    def _fit_moments(self, moments: Moments, variables: Sequence[str], named: bool = True) -> Self:
        self.n_features_in_, self.variables_ = len(variables), list(variables)
        stats.require_variation(moments, len(variables), variables)
        shifts = self._shifts(moments, named)
        self.shifts_ = shifts.directions
        self.learner_, self.charts_ = self._solve(moments, shifts)
        self.limits_, self.offset_ = {}, -1.0
        if hasattr(self, "feature_names_in_"):
            self.learner_.feature_names_in_ = self.feature_names_in_
        return self

    def _held_out_values(self, blocks: list[Array], whole: bool) -> dict[str, Array]:
        """Cross-validate the statistics, since limits set on training rows are far too tight.

        With `whole`, a fold is one block. Otherwise it is a fifth of every environment.
        """
        if whole and len(blocks) > 1:
            parts = [[b if b is held else b[:0] for held in blocks] for b in blocks]
        else:
            parts = [np.array_split(block, stats.BLOCKS) for block in blocks]
        values: dict[str, list[Array]] = defaultdict(list)
        for fold in range(len(parts[0])):
            rest = (np.concatenate(own[:fold] + own[fold + 1 :]) for own in parts)
            held = np.concatenate([own[fold] for own in parts])
            held = held.reshape(len(held), self.n_lags + 1, self.n_features_in_)
            moments = Moments.of(rest)
            charts = self._solve(moments, self._shifts(moments, count=len(self.shifts_)))[1]
            for name, own in self._values(charts, held).items():
                values[name].append(own)
        return {name: np.concatenate(each) for name, each in values.items()}

    def _rows(self, X: Any) -> Array:
        check_is_fitted(self)
        if hasattr(X, "columns") and not hasattr(self, "feature_names_in_"):
            # A run's monitor knows its columns as the files' reader spells them.
            names = [plain(name) for name in X.columns]
            if self.variables_ not in (names, variable_names(self)):
                raise InputError(f"The columns should be {listing(self.variables_, 60)}, in order.")
            X = np.asarray(X)
        try:
            return validate_data(self, X, dtype=np.float64, reset=False)
        except ValueError as error:  # less scikit-learn's advice on other estimators
            raise InputError(str(error).split("\nCFLMonitor does not")[0]) from None

    def _read(self, x: Array, skip: int, explain: bool = True) -> Readings:
        """Return the readings of `x`, leaving out its first `skip` rows."""
        if not self.limits_:
            raise InputError(
                "This monitor has no limits yet, as after a fit on too few rows. Call calibrate "
                f"on at least {self._rows_for_limits() + self._past} other normal rows."
            )
        cut, charts = windows(x, self._past + 1), self._charts()
        limits = {name: max(limit, np.finfo(float).eps) for name, limit in self.limits_.items()}
        found, values = self._values(charts, cut), np.full((len(limits), len(x)), np.nan)
        values[:, self._past :] = [found[name] for name in limits]
        ratios = values / np.array([*limits.values()])[:, None]
        excess, contributions = np.fmax.reduce(ratios), np.zeros(x.shape)
        if explain and len(rows := skip + np.flatnonzero(excess[skip:] > 1)):
            falls = self._falls(charts, limits, cut, rows - self._past)
            contributions[rows] = falls / np.nansum(ratios[:, rows], 0)[:, None]
        excess = excess[skip:]
        by_name = dict(zip(limits, values[:, skip:]))
        return Readings(by_name, excess, np.isnan(excess), excess > 1, contributions[skip:])

    def _falls(
        self, charts: dict[str, Chart], limits: dict[str, float], cut: Array, rows: Any
    ) -> Array:
        """Return how far each variable can lower sum(statistic / limit) in these windows."""
        scaled = [
            chart._replace(factor=chart.factor / np.sqrt(limits[name]))
            for name, chart in charts.items()
            if name in limits
        ]
        falls = falls_of(scaled, cut[rows]) if scaled else np.zeros((len(rows), cut.shape[2]))
        if names := [name for name in lasting.NAMES if name in limits]:
            found = lasting.falls(charts["E"], cut, self.window)
            falls += sum(found[name][rows] / limits[name] for name in names)
        return falls

    def _content(self) -> dict[str, Any]:
        content = super()._content()
        content["fitted"]["learner_"] = self.learner_._content()
        return content

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        monitor = super()._from_content(content)
        if "shifts_" not in content["fitted"]:  # release 0.1.0 ignored none
            monitor.ignore_shifts, monitor.shifts_ = False, np.empty((0, monitor.n_features_in_))
        monitor.learner_ = CausalFeatureLearner._from_content(content["fitted"]["learner_"])
        return monitor


class Stream:
    def __init__(self, monitor: CFLMonitor) -> None:
        self._monitor, self._past = monitor, np.empty((0, monitor.n_features_in_))

    def update(self, rows: Any) -> Readings:
        """Score one row or several. If a row is refused, the stream's past is unchanged."""
        if np.ndim(rows) == 1:  # as a table, so that a pandas row keeps its names
            rows = rows.to_frame().T if hasattr(rows, "to_frame") else [rows]
        x = np.vstack([self._past, self._monitor._rows(rows)])
        readings = self._monitor._read(x, len(self._past))
        self._past = x[max(0, len(x) - self._monitor._past - self._monitor.window + 1) :]
        return readings
