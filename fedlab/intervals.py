"""Confidence intervals over seeds."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def half_width(values: ArrayLike) -> Any:
    """Of the 95% Student interval for the mean along the first axis. NaN for a single value."""
    from scipy import stats

    values = np.asarray(values, float)
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)[()]
    return stats.t.ppf(0.975, len(values) - 1) * values.std(0, ddof=1) / np.sqrt(len(values))
