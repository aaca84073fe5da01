"""The features. With the past p_t = [x_t, ..., x_(t-l+1)] and a target y_t, both standardised:

    maximise  w^T A w / w^T B w,     A = C (S_y + eps I)^-1 C^T,   B = S_w + lambda S_b + eps I

S_w, C and S_y are covariances within environments, and S_b is that of their means.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from centralized.arguments import require
from centralized.cfl import moments as stats
from centralized.cfl.moments import Array, Moments
from centralized.cfl.series import windows
from centralized.estimators import Saveable
from fedlab.config.schema import Count, NonNegative, Positive
from fedlab.support.errors import InputError


class CausalFeatureLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Saveable):  # type: ignore[misc]
    """Linear features of the last rows that predict a target, and keep their mean.

    Parameters
    ----------
    n_components : at most as many are kept as the target has columns.
    n_lags : the rows that a feature reads. With 1 and a `y`, the rows need no order.
    invariance : lambda. A feature's mean varies between environments by at most 1 / lambda. At 0
        this is canonical correlation analysis within the environments.
    ridge : eps, in standard units.

    Attributes
    ----------
    components_ : (features, n_lags * columns), in the data's units, for the newest row first.
    mean_ : of those lagged columns. The features are `(p - mean_) @ components_.T`.
    eigenvalues_ : the quotient that each feature reaches, in falling order.
    n_warm_up_ : the first rows of any `transform`, which lack a past. The first row stands in.
    """

    def __init__(
        self,
        n_components: int = 20,
        *,
        n_lags: int = 2,
        invariance: float = 10.0,
        ridge: float = 1e-6,
    ) -> None:
        self.n_components = n_components
        self.n_lags = n_lags
        self.invariance = invariance
        self.ridge = ridge

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        environments: ArrayLike | None = None,
        runs: ArrayLike | None = None,
    ) -> Self:
        """`X` is in order of time. Without `y`, the target is the next row. Without a label for
        each row's environment, the environments are five blocks in a row. `runs` labels the
        rows too, and changes where time has a break. Numbers in `y` are amounts, and texts classes.
        """
        self._check_parameters()
        if y is None:
            x, target = validate_data(self, X, dtype=np.float64), None
        else:
            x, labels = validate_data(self, X, y, dtype=np.float64, multi_output=True)
            target = _as_target(labels)
        blocks = stats.environments_of(x, target, environments, runs, self.n_lags)
        stats.require_enough(sum(map(len, blocks)), self.n_lags * x.shape[1], len(x))
        moments, targets = Moments.of(blocks), (x if target is None else target).shape[1]
        stats.require_variation(moments, targets, variable_names(self))
        return self._solve(moments, targets)

    def transform(self, X: ArrayLike) -> Array:
        """A row of features for each row of one run."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float64, reset=False)
        past = windows(np.pad(x, ((self.n_warm_up_, 0), (0, 0)), "edge"), self.n_warm_up_ + 1)
        return (past.reshape(len(x), -1) - self.mean_) @ self.components_.T

    def _check_parameters(self) -> None:
        require(Count, n_components=self.n_components, n_lags=self.n_lags)
        require(NonNegative, invariance=self.invariance)
        require(Positive, ridge=self.ridge)

    def _solve(self, moments: Moments, targets: int) -> Self:
        standard, y, past = moments.standardised(), slice(targets), slice(targets, None)
        within, width = standard.within, len(moments.mean) - targets
        regularised = within + self.ridge * np.eye(len(within))
        explained = within[past, y] @ linalg.solve(
            regularised[y, y], within[y, past], assume_a="pos"
        )
        penalised = (regularised + self.invariance * standard.between)[past, past]
        kept = min(self.n_components, targets, width)
        values, vectors = linalg.eigh(explained, penalised)
        values, vectors = values[::-1][:kept], vectors[:, ::-1][:, :kept]
        vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(0), np.arange(kept)])
        self.eigenvalues_, self.components_ = values.copy(), vectors.T / moments.spread()[past]
        self.mean_, self.n_warm_up_ = moments.mean[past], self.n_lags - 1
        self.n_features_in_ = width // self.n_lags
        return self

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


def variable_names(estimator: Any) -> Sequence[str]:
    positions = [str(place) for place in range(estimator.n_features_in_)]
    return list(getattr(estimator, "feature_names_in_", positions))


def _as_target(labels: Any) -> Array:
    """Classes that are text become a column each, less one."""
    try:
        return np.asarray(labels, np.float64).reshape(len(labels), -1)
    except ValueError:
        classes, places = np.unique(labels.astype(str), return_inverse=True)
    if places.ndim > 1 or len(classes) < 2:
        raise InputError("y should be numbers, or one column of at least two classes.")
    return np.eye(len(classes))[places, 1:]
