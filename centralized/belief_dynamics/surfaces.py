"""The belief model and its rivals, as surfaces over shots N and magnitude m.

At a given alpha each is linear in its other parameters. So those are solved for exactly, and the
search is over alpha alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import expit

Array = NDArray[np.float64]
LEAST_ALPHA, MOST_ALPHA = -2.0, 0.99
_ALPHAS = np.linspace(0, MOST_ALPHA, 6).tolist()
_LOWER_ALPHAS = (-0.2, -0.5, -1.0, -1.5, LEAST_ALPHA)  # the evidence outgrows the shots


@dataclass(frozen=True)
class Surface:
    terms: Callable[[Array, Array, Array], list[Array]]  # of N, m and N^(1 - alpha); and a constant
    has_alpha: bool = True
    is_logistic: bool = True
    least_alpha: float = LEAST_ALPHA

    def fit(self, rows: Array) -> tuple[Array, float]:
        """Fit rows of (N, m, y). Return the coefficients, with the constant last, and alpha."""

        def loss(alpha: float) -> float:
            return self._solve(rows, alpha)[1]

        alpha = 0.0
        if self.has_alpha:
            losses = {each: loss(each) for each in _ALPHAS}
            for lower in _LOWER_ALPHAS:  # the search widens while its best is at this end
                if lower >= self.least_alpha and min(losses, key=losses.__getitem__) == min(losses):
                    losses[lower] = loss(lower)
            tried, near = sorted(losses), min(losses, key=losses.__getitem__)
            bounds = np.take(tried, tried.index(near) + np.array([-1, 1]), mode="clip")
            found = minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-7}).x
            alpha = float(min(near, found, key=loss))
        return self._solve(rows, alpha)[0], alpha

    def predict(self, rows: Array, coefficients: Array, alpha: float) -> Array:
        z = self._design(rows, alpha) @ coefficients
        return expit(z) if self.is_logistic else z.clip(0, 1)

    def _design(self, rows: Array, alpha: float) -> Array:
        n, m = rows[:, 0], rows[:, 1]
        return np.stack([*self.terms(n, m, n ** (1 - alpha)), np.ones(len(n))], 1)

    def _solve(self, rows: Array, alpha: float) -> tuple[Array, float]:
        x, y = self._design(rows, alpha), rows[:, 2]
        if self.is_logistic:
            scales = np.abs(x).max(0).clip(1e-300)  # so that the units of m do not matter
            weights, loss = _logistic(x / scales, y)
            return weights / scales, loss
        weights = np.linalg.lstsq(x, y)[0].astype(np.float64)
        return weights, float(np.mean((x @ weights - y) ** 2))


def is_at_a_bound(alpha: float, least: float = LEAST_ALPHA) -> bool:
    return not least + 1e-4 < alpha < MOST_ALPHA - 1e-4


def _logistic(x: Array, y: Array) -> tuple[Array, float]:
    """Minimises mean(softplus(z) - y z) by Newton's method, with halved steps."""

    def loss(weights: Array) -> float:
        return float(np.mean(np.logaddexp(0, z := x @ weights) - y * z))

    weights, ridge = np.zeros(x.shape[1]), 1e-12 * np.eye(x.shape[1])
    least = loss(weights)
    for _ in range(50):
        p = expit(x @ weights)
        step = np.linalg.solve(x.T * (p * (1 - p)) @ x + ridge, gradient := x.T @ (p - y))
        if gradient @ step < 1e-15 * len(y):
            return weights - step, least
        while (value := loss(weights - step)) > least + 1e-15:
            step /= 2
        weights, least = weights - step, value
    return weights, least


BELIEFS = "Beliefs"
SHOTS_ONLY = "Shots only"
STEERING_ONLY = "Steering only"
INTERACTION = "With an interaction"
SURFACES = {
    BELIEFS: Surface(lambda n, m, evidence: [m, evidence]),
    "Constant": Surface(lambda *_: [], has_alpha=False),
    SHOTS_ONLY: Surface(lambda n, m, evidence: [evidence]),
    STEERING_ONLY: Surface(lambda n, m, _: [m], has_alpha=False),
    "Linear evidence": Surface(lambda n, m, _: [m, n], has_alpha=False),
    "Logarithmic evidence": Surface(lambda n, m, _: [m, np.log1p(n)], has_alpha=False),
    "Additive in probability": Surface(lambda n, m, evidence: [m, evidence], is_logistic=False),
    INTERACTION: Surface(lambda n, m, evidence: [m, evidence, m * evidence]),
}


def held_out(surface: Surface, rows: Array) -> Array:
    """Predict each row from a fit that left out its magnitude, using at most ten folds."""
    folds, found = np.unique(rows[:, 1], return_inverse=True)[1] % 10, np.zeros(len(rows))
    for fold in np.unique(folds):
        found[folds == fold] = surface.predict(
            rows[folds == fold], *surface.fit(rows[folds != fold])
        )
    return found


def interaction_share(rows: Array) -> float:
    """Return the share of the variance of logit(y) that additive effects of N and m leave.

    Cells are weighted by y (1 - y), because near 0 and 1 a logit is mostly noise.
    """
    y = rows[:, 2].clip(1e-9, 1 - 1e-9)
    z, weight = np.log(y / (1 - y)), np.sqrt(y * (1 - y))
    x: Any = np.hstack([column[:, None] == np.unique(column) for column in rows.T[:2]])
    left = weight * (z - x @ np.linalg.lstsq(x * weight[:, None], z * weight)[0])
    whole = weight * (z - np.average(z, weights=weight**2))
    return float(left @ left / (whole @ whole)) if whole @ whole > 1e-20 else 0.0
