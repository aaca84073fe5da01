"""Confidence intervals of means, of proportions, and by the bootstrap."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

DRAWS = 1000


def estimate(values: ArrayLike, form: str = ".1f", scale: float = 1) -> str:
    """The mean, and its interval if there are several values. A sign in `form` is the mean's."""
    values = scale * np.asarray(values, float)
    spread = f" ± {half_width(values):{form.lstrip('+')}}" if len(values) > 1 else ""
    return f"{values.mean():{form}}{spread}"


def half_width(values: ArrayLike) -> Any:
    """Return half the 95% Student interval of the mean along axis 0, or NaN for one value."""
    from scipy import stats

    values = np.asarray(values, float)
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)[()]
    return stats.t.ppf(0.975, len(values) - 1) * values.std(0, ddof=1) / np.sqrt(len(values))


def proportion(hits: ArrayLike) -> tuple[float, float, float]:
    """The share of hits, and its 95% Wilson interval, which has a width even at 0 and 1."""
    from scipy import stats

    hits = np.asarray(hits, bool)
    low, high = stats.binomtest(int(hits.sum()), hits.size).proportion_ci(method="wilson")
    return float(hits.mean()), float(low), float(high)


def proportion_gap(first: ArrayLike, second: ArrayLike) -> tuple[float, float, float]:
    """The first share minus the second, on the same cases, with Newcombe's paired 95% interval."""
    (p, p_low, p_high), (q, q_low, q_high) = proportion(first), proportion(second)
    covariance, spread = np.mean(np.logical_and(first, second)) - p * q, p * (1 - p) * q * (1 - q)
    if covariance > 0:  # corrected for continuity, or equal columns would get no width
        covariance = max(0, covariance - 0.5 / np.size(first))
    phi = covariance / np.sqrt(spread) if spread else 0

    def reach(one: float, other: float) -> float:
        return float(np.sqrt(one**2 - 2 * phi * one * other + other**2))

    return p - q, p - q - reach(p - p_low, q_high - q), p - q + reach(p_high - p, q - q_low)


def spanned(value: float, low: float, high: float, form: str = ".3f") -> str:
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        return spanned(*self, form)


def draws(size: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """[DRAWS, size]: how often each of `size` units is in each bootstrap sample."""
    return rng.multinomial(size, np.full(size, 1 / size), DRAWS)


def percentiles(values: ArrayLike) -> Estimate:
    """Return an estimate from its value on the data, followed by its bootstrap values."""
    first, *others = np.asarray(values, float).tolist()
    return Estimate(first, *np.quantile(others, [0.025, 0.975]).tolist())


def with_interval(values: ArrayLike, form: str = ".3f") -> str:
    return format(percentiles(values), form)


def named_estimate(name: str, values: Any) -> dict[str, float | None]:
    """Return the mean under `name`, and its interval's half-width under `name_interval`."""
    return {
        name: float(np.mean(values)) if len(values) else None,
        f"{name}_interval": float(half_width(values)) if len(values) > 1 else None,
    }
