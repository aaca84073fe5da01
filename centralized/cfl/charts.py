"""Control charts: statistics |(u - centre) F|^2 of a window u = [x_t, x_(t-1), ...]."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from centralized.cfl.moments import Array, Moments

NAMES = ("T2", "R", "E")


class Chart(NamedTuple):
    centre: Array
    factor: Array

    def residuals(self, windows: Array) -> Array:
        """It reads as many of a window's newest rows as it needs."""
        flat = windows.reshape(len(windows), windows.shape[1] * windows.shape[2])
        return (flat[:, : len(self.centre)] - self.centre) @ self.factor

    def values(self, windows: Array) -> Array:
        return np.square(self.residuals(windows)).sum(1)


def contributions_of(charts: Iterable[Chart], limits: Array, windows: Array) -> Array:
    """[windows, variables]: the share of sum(statistic / limit) that goes if one variable's values
    are set freely. One statistic alone may have so few dimensions that any variable removes it all.
    """
    length, variables = windows.shape[1:]
    scaled = [Chart(centre, f / np.sqrt(limit)) for (centre, f), limit in zip(charts, limits)]
    residuals = np.hstack([chart.residuals(windows) for chart in scaled])
    factor = np.hstack([np.pad(f, ((0, length * variables - len(f)), (0, 0))) for _, f in scaled])
    own = factor.reshape(length, variables, -1)
    spans = (linalg.orth(own[:, variable].T) for variable in range(variables))
    falls = np.column_stack([np.square(residuals @ span).sum(1) for span in spans])
    return falls / np.square(residuals).sum(1, keepdims=True)


def whitener(covariance: Array, ridge: float) -> Array:
    """F with F F^T = (covariance + ridge I)^-1."""
    lower = np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))
    return linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T


def forecast(moments: Moments, components: Array) -> Array:
    """G, by which least squares gives x_t - mean = z_(t-1) G."""
    variables = len(moments.mean) - components.shape[1]
    cross = components @ moments.total[variables:]
    return linalg.lstsq(cross[:, variables:] @ components.T, cross[:, :variables])[0]


def charts_of(moments: Moments, components: Array, ridge: float) -> dict[str, Chart]:
    """T2 is the features' Mahalanobis distance, and R the rest of the past's. E is that of the
    forecast's error. R is left out if the features leave nothing.
    """
    count, width = components.shape
    variables, spread = len(moments.mean) - width, moments.spread()
    total, past = moments.standardised().total, slice(variables, None)

    white = whitener(total[past, past], ridge)
    basis = linalg.qr(np.linalg.solve(white, (components * spread[past]).T))[0]
    turned = white @ basis / spread[past, None]
    errors = np.vstack([np.eye(variables), -components.T @ forecast(moments, components)])
    errors /= spread[:variables]
    charts = {
        "T2": Chart(moments.mean[past], turned[:, :count]),
        "R": Chart(moments.mean[past], turned[:, count:]),
        "E": Chart(moments.mean, errors @ whitener(errors.T @ moments.total @ errors, ridge)),
    }
    return {name: chart for name, chart in charts.items() if chart.factor.size}


def limits_of(values: Mapping[str, Array], alpha: float) -> dict[str, float]:
    """Each of s statistics gets alpha / s. A new value exceeds the i-th of n with probability
    1 - i / (n + 1), which is Weibull's rule for quantiles.
    """
    share = 1 - alpha / len(values)
    return {name: float(np.quantile(v, share, method="weibull")) for name, v in values.items()}
