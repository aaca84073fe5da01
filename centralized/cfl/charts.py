"""Control charts: statistics |(u - centre) F|^2 of a window u = [x_t, x_(t-1), ...]."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from centralized.cfl.moments import Array, Moments
from centralized.cfl.shifts import Shifts

NAMES = ("T2", "R", "E")
# A chart allows for the error of a shift's direction up to this distance, in standard deviations
# of the environments' positions. Without a bound, a fault near a shift could hide at any size.
_REACH = 30


class Chart(NamedTuple):
    """The statistic is sum_j r_j^2 / (1 + |t|^2 error_j), with the residuals r and the position t.

    The directions of the shifts are estimates, so a move to t leaves an error in the residuals
    that grows with t, as in a regression's prediction interval. Without shifts it is |r|^2.
    """

    centre: Array
    factor: Array  # r = (u - centre) @ factor
    position: Array | None = None  # t = (u - centre) @ position
    error: Array | None = None

    def residuals(self, windows: Array) -> Array:
        return self._centred(windows) @ self.factor

    def weights(self, windows: Array) -> Array:
        if self.position is None or self.error is None:
            return np.ones((len(windows), self.factor.shape[1]))
        leverage = np.square(self._centred(windows) @ self.position).sum(1, keepdims=True)
        return 1 / (1 + leverage.clip(max=_REACH**2) * self.error)

    def values(self, windows: Array) -> Array:
        return (np.square(self.residuals(windows)) * self.weights(windows)).sum(1)

    def _centred(self, windows: Array) -> Array:
        """A chart reads as many of a window's newest rows as it needs."""
        flat = windows.reshape(len(windows), windows.shape[1] * windows.shape[2])
        return flat[:, : len(self.centre)] - self.centre


def falls_of(charts: Collection[Chart], windows: Array) -> Array:
    """[windows, variables]: how far the statistics' sum falls if one variable's values are set
    freely. One statistic alone may have so few dimensions that any variable removes it all.
    """
    length, variables = windows.shape[1:]
    residuals = np.hstack([chart.residuals(windows) for chart in charts])
    weights = np.hstack([chart.weights(windows) for chart in charts])
    padded = [np.pad(c.factor, ((0, length * variables - len(c.factor)), (0, 0))) for c in charts]
    own, weighted = np.hstack(padded).reshape(length, variables, -1), weights * residuals
    falls = np.empty((len(windows), variables))
    for variable in range(variables):  # weighted least squares, for all windows at once
        span = linalg.orth(own[:, variable].T)
        gram, slope = np.tensordot(weights, span[:, None] * span[..., None], 1), weighted @ span
        falls[:, variable] = (slope * np.linalg.solve(gram, slope[..., None])[..., 0]).sum(1)
    return falls


def whitener(covariance: Array, ridge: float) -> Array:
    """F with F F^T = (covariance + ridge I)^-1."""
    lower = np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))
    return linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T


def forecast(moments: Moments, components: Array) -> Array:
    """G, by which least squares gives x_t - mean = z_(t-1) G."""
    variables = len(moments.mean) - components.shape[1]
    cross = components @ moments.total[variables:]
    return linalg.lstsq(cross[:, variables:] @ components.T, cross[:, :variables])[0]


def charts_of(
    moments: Moments, components: Array, shifts: Shifts, ridge: float
) -> dict[str, Chart]:
    """Return the charts, none of whose residuals changes when all rows move along a shift.

    With the shifts projected out, T2 is the features' Mahalanobis distance, and R the rest of the
    past's. E is that of the forecast's error. A chart that has no dimension left is left out.
    """
    count, width = components.shape
    variables, spread = len(moments.mean) - width, moments.spread()
    total, past = moments.standardised().total, slice(variables, None)
    moves = np.tile(shifts.directions, len(spread) // variables)  # of a whole window

    white = whitener(total[past, past], ridge)
    features = np.linalg.solve(white, (components * spread[past]).T)
    basis = linalg.qr(np.hstack([((moves / spread)[:, past] @ white).T, features]))[0]
    along, turned = np.hsplit(white @ basis / spread[past, None], [len(moves)])
    position = along @ np.linalg.inv(moves[:, past] @ along)
    window_position = np.pad(position, ((variables, 0), (0, 0)))
    errors = np.vstack([np.eye(variables), -components.T @ forecast(moments, components)])
    errors = (errors - window_position @ (moves @ errors)) / spread[:variables]
    errors = errors @ whitener(errors.T @ moments.total @ errors, ridge)

    def chart(centre: Array, factor: Array, position: Array) -> Chart:
        if not len(moves):
            return Chart(centre, factor)
        response = factor.reshape(-1, variables, factor.shape[1]).sum(0)  # to a lasting offset
        error, axes = np.linalg.eigh(response.T @ shifts.error @ response)
        return Chart(centre, factor @ axes, position, error.clip(0))

    parts = {
        "T2": (moments.mean[past], turned[:, :count], position),
        "R": (moments.mean[past], turned[:, count:], position),
        "E": (moments.mean, errors, window_position),
    }
    return {name: chart(*part) for name, part in parts.items() if part[1].size}


def values_for_limits(statistics: int, alpha: float) -> int:
    """Return the fewest normal values whose largest is exceeded at no more than the rate asked."""
    return math.ceil(statistics / alpha) - 1


def limits_of(values: Mapping[str, Array], alpha: float) -> dict[str, float]:
    """Each of s statistics gets alpha / s. A new value exceeds the i-th of n with probability
    1 - i / (n + 1), which is Weibull's rule for quantiles.
    """
    share = 1 - alpha / len(values)
    return {name: float(np.quantile(v, share, method="weibull")) for name, v in values.items()}
