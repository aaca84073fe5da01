"""Values that lie so far out that, standardised with them, all others would look alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FEWEST = 5  # rows that a mean should rest on
_FENCE = 4  # widths of the central 80%, which is 11.5 deviations of a normal variable
_INFLATION = 4  # of the deviation; a heavy tail that does less is left as it is
_KNEE, _MOST = 9.0, 30.0  # in deviations. RFL's thresholds all lie within the knee.


def without_outliers(values: NDArray[Any]) -> NDArray[Any]:
    """Return the same array if there are none, and else a copy with NaN in their place."""
    known = values[~np.isnan(values)]
    if len(known) < FEWEST:
        return values
    low, high = _centre(np.sort(known))
    reach = _FENCE * (high - low)
    usual = known[(known >= low - reach) & (known <= high + reach)]
    with np.errstate(over="ignore"):
        if len(usual) == len(known) or known.std() <= _INFLATION * usual.std():
            return values
    return np.where((values < low - reach) | (values > high + reach), np.nan, values)


def _centre(ordered: NDArray[Any]) -> tuple[float, float]:
    """Return the range of the central 80%. If that is one value, also cover the others' centre."""
    cut = max(1, len(ordered) // 10)
    low, high = ordered[cut], ordered[-1 - cut]
    if low < high:
        return low, high
    if len(others := ordered[ordered != low]) < FEWEST:
        return ordered[0], ordered[-1]
    lowest, highest = _centre(others)
    return min(low, lowest), max(high, highest)


def drawn_in(standard: NDArray[Any]) -> NDArray[Any]:
    """Return z up to the knee k, and k + log(1 + |z| - k) beyond it, which keeps the order."""
    excess = np.maximum(abs(standard) - _KNEE, 0)
    return np.where(excess > 0, np.sign(standard) * (_KNEE + np.log1p(excess)), standard).clip(
        -_MOST, _MOST
    )
