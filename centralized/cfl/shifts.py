"""The directions in which the operating point moves between environments."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from centralized.cfl.moments import Array, Moments

# How many times more than by chance the means must vary along a direction. A real plant wanders
# more than its last few rows predict, so blocks that nobody named as environments need more.
_NAMED, _UNNAMED = 2, 10
_UNCHECKED = 4  # the factor on a direction's error where no spare environment can measure it
# Two estimates of that error are added, since each misses directions that the other has. This is
# the least share of their sum that kept false alarms level on moved normal runs.
_OVERLAP = 0.75


class Shifts(NamedTuple):
    """The operating point is `mean + position @ directions`, in the data's units.

    The positions of the training environments have the identity as their covariance.
    """

    directions: Array  # [shifts, variables]
    error: Array  # [variables, variables]: the covariance of each direction's estimate

    @classmethod
    def none(cls, variables: int) -> "Shifts":
        return cls(np.empty((0, variables)), np.zeros((variables, variables)))


def find_shifts(
    moments: Moments, variables: int, ridge: float, *, named: bool, count: int | None = None
) -> Shifts:
    """Return the directions in which the environments' means vary by more than their noise.

    `named` says that the user labelled the environments. A `count` takes that many directions
    without the test.
    """
    rows, contrasts = moments.counts.sum(), int(np.count_nonzero(moments.counts)) - 1
    spread = moments.spread()[:variables]
    units = np.resize(spread, len(moments.mean))  # the same at every lag, as a shift is
    means = ((moments.means - moments.mean) / units).reshape(len(moments.means), -1, variables)
    between = (means.mean(1).T * moments.counts) @ means.mean(1) / rows
    noise = _long_run_covariance(moments.within / np.outer(units, units), variables, ridge) / rows
    ratios, vectors = (each[..., ::-1] for each in linalg.eigh(between, noise))
    if count is None:
        chance = _largest_by_chance(variables, contrasts, rows, len(units) - variables)
        count = int((ratios > (_NAMED if named else _UNNAMED) * chance).sum())
    if not (count := min(count, contrasts, int((ratios > 0).sum()))):
        return Shifts.none(variables)
    scaled = (noise @ vectors * np.sqrt(ratios.clip(0))).T  # between = scaled.T @ scaled
    directions, rest = scaled[:count], scaled[count:]
    if spare := contrasts - count:
        # What is left of the means is noise too, and shows what the autoregression missed.
        scale = max(1, ratios[count:].sum() / spare / variables)
        error = _OVERLAP * (scale * noise + rest.T @ rest / spare)
    else:
        error = _UNCHECKED * noise
    return Shifts(directions * spread, error * np.outer(spread, spread))


def _long_run_covariance(within: Array, variables: int, ridge: float) -> Array:
    """Return n times the covariance of the mean of n consecutive rows, for large n.

    If x_t = sum_j x_(t-j) A_j + e_t, that is G^T cov(e) G with G = (I - sum_j A_j)^-1.
    """
    within = within + ridge * np.eye(len(within))
    now, past = slice(variables), slice(variables, None)
    slopes = np.linalg.solve(within[past, past], within[past, now])
    innovations = within[now, now] - within[now, past] @ slopes
    gain = np.linalg.pinv(np.eye(variables) - slopes.reshape(-1, variables, variables).sum(0))
    covariance = gain.T @ innovations @ gain
    return covariance + ridge * max(1, covariance.max()) * np.eye(variables)


def _largest_by_chance(variables: int, contrasts: int, rows: int, slopes: int) -> float:
    """Return the largest ratio that noise gives, from the edges of the Marchenko-Pastur law.

    That is the largest eigenvalue of the means' covariance over the least of the innovations'.
    """
    freedom = rows - slopes - contrasts - 1
    if freedom <= variables:
        return np.inf
    largest = (np.sqrt(variables) + np.sqrt(contrasts)) ** 2
    return float(largest * rows / (np.sqrt(freedom) - np.sqrt(variables)) ** 2)
