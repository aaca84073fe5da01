"""Two statistics of the last w forecast errors, for faults that are faint and last.

M = w |mean of the errors|^2, which finds a bias.    V = the mean of E, which finds noise.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats

from centralized.cfl.charts import Chart, falls_of, limits_of
from centralized.cfl.moments import Array

NAMES = ("M", "V")


def values_of(errors: Chart, windows: Array, length: int) -> dict[str, Array]:
    """`errors` is the chart E. The first `length - 1` values are NaN."""
    means, chart = rolling(windows, length), _of_means(errors, length)
    found = {"M": chart.values(means), "V": rolling(errors.values(windows), length)}
    return {name: _padded(own, len(windows), np.nan) for name, own in found.items()}


def falls(errors: Chart, windows: Array, length: int) -> dict[str, Array]:
    """[windows, variables]: how far each statistic falls if one variable is set freely."""
    found = {
        "M": falls_of([_of_means(errors, length)], rolling(windows, length)),
        "V": rolling(falls_of([errors], windows), length),
    }
    return {name: _padded(own, len(windows), 0) for name, own in found.items()}


def limits(values: dict[str, Array], alpha: float, length: int) -> dict[str, float]:
    """Return the limits of all statistics, from normal values that have no NaN."""
    found = limits_of(values, alpha)
    for name in found.keys() & set(NAMES):
        found[name] = max(found[name], _least_limit(values[name], alpha / len(values), length))
    return found


def _least_limit(values: Array, rate: float, length: int) -> float:
    """Neighbouring values share most of their rows, so a run's largest ones are too small a limit.

    This is a prediction limit for their logarithm, from as many values as are independent.
    """
    logs, count = np.log(values.clip(np.finfo(float).tiny)), max(2, len(values) / length)
    reach = stats.t.isf(rate, count - 1) * np.sqrt(1 + 1 / count)
    return float(np.exp(logs.mean() + reach * logs.std()))


def _of_means(errors: Chart, length: int) -> Chart:
    """A mean has less noise, and as much of the error in a shift's direction."""
    error = None if errors.error is None else errors.error * length
    return errors._replace(factor=errors.factor * np.sqrt(length), error=error)


def rolling(values: Array, length: int) -> Array:
    return sliding_window_view(values, length, 0).mean(-1) if len(values) >= length else values[:0]


def _padded(values: Array, count: int, filler: float) -> Array:
    return np.concatenate([np.full((count - len(values), *values.shape[1:]), filler), values])
