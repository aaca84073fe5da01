"""Confidence intervals over seeds."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def estimate(values: ArrayLike, form: str = ".1f", scale: float = 1) -> str:
    """The mean, and its interval if there are several values. A sign in `form` is the mean's."""
    values = scale * np.asarray(values, float)
    spread = f" ± {half_width(values):{form.lstrip('+')}}" if len(values) > 1 else ""
    return f"{values.mean():{form}}{spread}"


def half_width(values: ArrayLike) -> Any:
    """Of the 95% Student interval for the mean along the first axis. NaN for a single value."""
    from scipy import stats

    values = np.asarray(values, float)
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)[()]
    return stats.t.ppf(0.975, len(values) - 1) * values.std(0, ddof=1) / np.sqrt(len(values))
