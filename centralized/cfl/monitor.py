"""A process monitor on CFL's features."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from centralized.arguments import require
from centralized.cfl import moments as stats
from centralized.cfl.charts import NAMES, Chart, charts_of, contributions_of, limits_of
from centralized.cfl.learner import CausalFeatureLearner, variable_names
from centralized.cfl.moments import Array, Moments
from centralized.estimators import Saveable
from fedlab.config.schema import Inside
from fedlab.data.series import windows
from fedlab.data.tables.grids import plain
from fedlab.errors import InputError, listing

_TIE = 1e-9


@dataclass(frozen=True)
class Readings:
    """One entry for each row. A warm-up row lacks a past: it is NaN, and raises no alarm."""

    values: dict[str, Array]  # by statistic
    excess: Array  # the largest ratio of a statistic to its limit
    warm_up: NDArray[np.bool_]
    alarms: NDArray[np.bool_]
    contributions: Array  # [rows, variables]: the share of an alarm that each explains, else 0

    @property
    def suspects(self) -> NDArray[np.bool_]:
        """[rows, variables]: who explains most of an alarm. Several cannot be told apart."""
        most = self.contributions.max(1, keepdims=True)
        return (self.contributions >= most - _TIE) & self.alarms[:, None]


class CFLMonitor(OutlierMixin, Saveable):  # type: ignore[misc]
    """Raises an alarm when a statistic of the last rows passes its limit.

    Parameters
    ----------
    statistics : of "T2" (the features), "R" (the rest of the past) and "E" (the forecast's error).
        R and E see a change of operating point, so use T2 alone across those.
    alpha : the share of normal rows that may raise an alarm.
    n_components, n_lags, invariance, ridge : as for `CausalFeatureLearner`.

    Attributes
    ----------
    learner_ : the fitted `CausalFeatureLearner`.
    limits_ : by statistic. `fit` cross-validates them, and `calibrate` sets them from another run.
    variables_ : the columns' names, in the order of `Readings.contributions`.
    """

    def __init__(
        self,
        statistics: Sequence[str] = NAMES,
        *,
        alpha: float = 0.01,
        n_components: int = 20,
        n_lags: int = 2,
        invariance: float = 10.0,
        ridge: float = 1e-6,
    ) -> None:
        self.statistics = statistics
        self.alpha = alpha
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
        """On normal operation, as `CausalFeatureLearner` fits. `y` is ignored."""
        self._check_parameters()
        x = validate_data(self, X, dtype=np.float64)
        blocks = stats.environments_of(x, None, environments, runs, self.n_lags)
        stats.require_enough(sum(map(len, blocks)), self.n_lags * x.shape[1], len(x))
        self._fit_moments(Moments.of(blocks), variable_names(self))
        values = self._held_out_values(blocks, whole=environments is None)
        if (rows := sum(map(len, blocks))) < self._rows_for_limits():
            warnings.warn(
                f"{rows} rows are too few for limits at alpha={self.alpha}: expect more false "
                "alarms, or calibrate on a longer run.",
                stacklevel=2,
            )
        self.limits_ = limits_of(values, self.alpha)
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
        self.limits_ = limits_of({n: c.values(cut) for n, c in self._charts().items()}, self.alpha)
        return self

    def read(self, X: ArrayLike) -> Readings:
        """The statistics, alarms and contributions of one run."""
        return self._read(self._rows(X), 0)

    def stream(self) -> "Stream":
        """For rows as they arrive. Each stream has its own past."""
        check_is_fitted(self)
        return Stream(self)

    def score_samples(self, X: ArrayLike) -> Array:
        """Minus the largest ratio of a statistic to its limit, and 0 for warm-up rows."""
        return -np.nan_to_num(self._read(self._rows(X), 0, explain=False).excess)

    def decision_function(self, X: ArrayLike) -> Array:
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """-1 for an alarm, and otherwise +1."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @property
    def _past(self) -> int:
        """The earlier rows that the longest statistic reads."""
        return max(len(centre) for centre, _ in self.charts_.values()) // self.n_features_in_ - 1

    def _charts(self) -> dict[str, Chart]:
        return {name: Chart(*chart) for name, chart in self.charts_.items()}

    def _rows_for_limits(self) -> int:
        return math.ceil(len(self.charts_) / self.alpha) - 1

    def _check_parameters(self) -> None:
        self._new_learner()._check_parameters()
        require(Inside, alpha=self.alpha)
        if isinstance(self.statistics, str) or not set() < set(self.statistics) <= set(NAMES):
            raise InputError(f"statistics should list some of {NAMES}, not {self.statistics!r}.")

    def _new_learner(self) -> CausalFeatureLearner:
        return CausalFeatureLearner(
            self.n_components, n_lags=self.n_lags, invariance=self.invariance, ridge=self.ridge
        )

    def _solve(self, moments: Moments) -> tuple[CausalFeatureLearner, dict[str, Chart]]:
        learner = self._new_learner()._solve(moments, self.n_features_in_)
        charts = charts_of(moments, learner.components_, self.ridge)
        if not (chosen := {name: charts[name] for name in charts if name in self.statistics}):
            raise InputError("The features leave nothing for R. Lower n_components, or add T2.")
        return learner, chosen

    def _fit_moments(self, moments: Moments, variables: Sequence[str]) -> Self:
        self.n_features_in_, self.variables_ = len(variables), list(variables)
        stats.require_variation(moments, len(variables), variables)
        self.learner_, self.charts_ = self._solve(moments)
        self.limits_, self.offset_ = {}, -1.0
        if hasattr(self, "feature_names_in_"):
            self.learner_.feature_names_in_ = self.feature_names_in_
        return self

    def _held_out_values(self, blocks: list[Array], whole: bool) -> dict[str, Array]:
        """Limits from rows that the fit has seen are far too tight. A fold is a `whole` block, or
        a fifth of every environment.
        """
        if whole and len(blocks) > 1:
            parts = [[b if b is held else b[:0] for held in blocks] for b in blocks]
        else:
            parts = [np.array_split(block, stats.BLOCKS) for block in blocks]
        values: dict[str, list[Array]] = {name: [] for name in self.charts_}
        for fold in range(len(parts[0])):
            rest = (np.concatenate(own[:fold] + own[fold + 1 :]) for own in parts)
            held = np.concatenate([own[fold] for own in parts])
            held = held.reshape(len(held), self.n_lags + 1, self.n_features_in_)
            for name, chart in self._solve(Moments.of(rest))[1].items():
                values[name].append(chart.values(held))
        return {name: np.concatenate(each) for name, each in values.items()}

    def _rows(self, X: Any) -> Array:
        check_is_fitted(self)
        if hasattr(X, "columns") and not hasattr(self, "feature_names_in_"):
            # A run's monitor knows its columns as the files' reader spells them.
            names = [plain(name) for name in X.columns]
            if self.variables_ not in (names, variable_names(self)):
                raise InputError(f"The columns should be {listing(self.variables_, 60)}, in order.")
            X = np.asarray(X)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _read(self, x: Array, skip: int, explain: bool = True) -> Readings:
        """Of the rows after the first `skip`."""
        if not self.limits_:
            raise InputError("This monitor has no limits yet. Call calibrate on normal rows.")
        cut, charts = windows(x, self._past + 1), self._charts()
        values = np.full((len(charts), len(x)), np.nan)
        values[:, self._past :] = [chart.values(cut) for chart in charts.values()]
        limits = np.maximum([self.limits_[name] for name in charts], np.finfo(float).eps)
        excess, contributions = (values / limits[:, None]).max(0), np.zeros(x.shape)
        if explain and len(rows := np.flatnonzero(excess > 1)):
            contributions[rows] = contributions_of(charts.values(), limits, cut[rows - self._past])
        excess = excess[skip:]
        by_name = dict(zip(charts, values[:, skip:]))
        return Readings(by_name, excess, np.isnan(excess), excess > 1, contributions[skip:])

    def _content(self) -> dict[str, Any]:
        content = super()._content()
        content["fitted"]["learner_"] = self.learner_._content()
        return content

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        monitor = super()._from_content(content)
        monitor.learner_ = CausalFeatureLearner._from_content(content["fitted"]["learner_"])
        return monitor


class Stream:
    def __init__(self, monitor: CFLMonitor) -> None:
        self._monitor, self._past = monitor, np.empty((0, monitor.n_features_in_))

    def update(self, rows: Any) -> Readings:
        """Takes one row or several. A refused row leaves the past as it was."""
        if np.ndim(rows) == 1:  # as a table, so that a pandas row keeps its names
            rows = rows.to_frame().T if hasattr(rows, "to_frame") else [rows]
        x = np.vstack([self._past, self._monitor._rows(rows)])
        readings = self._monitor._read(x, len(self._past))
        self._past = x[max(0, len(x) - self._monitor._past) :]
        return readings
