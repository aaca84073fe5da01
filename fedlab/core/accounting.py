"""The epsilon of Gaussian noise on Poisson samples, by Opacus's two accountants.

Both give an upper bound, so the smaller one holds. The Renyi bound is quick and always defined.
The PRV bound (Gopi et al., 2021) is about a tenth lower, but is worked out on a grid.
"""

import logging
import math
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedlab.support.errors import InputError

_ORDERS = [*(1 + k / 10 for k in range(1, 100)), *range(11, 64), 128, 256, 512]  # Renyi's
# Beyond these, PRV's grid takes gigabytes or its rounding errors come near delta.
_MOST_EPSILON, _MOST_GRID, _LEAST_DELTA = 100, 4e6, 1e-9
_NOISES = (0.3, 10_000.0)


class Steps(NamedTuple):
    """So many steps, with this noise multiplier, that each take a unit with the chance `rate`."""

    noise: float
    rate: float
    number: int


def merged(history: Iterable[Steps]) -> tuple[Steps, ...]:
    """Return the shortest history that spends the same.

    Steps that take every unit are exactly one such step, whose 1 / noise^2 is the sum of theirs.
    """
    counts, precision = Counter[tuple[float, float]](), 0.0
    for noise, rate, number in history:
        if rate == 1 and noise:
            precision += number / noise**2
        else:
            counts[noise, rate] += number
    if precision:
        counts[float(f"{precision**-0.5:.12g}"), 1] = 1
    return tuple(Steps(*kind, number) for kind, number in sorted(counts.items()) if number)


def renyi_epsilon(history: Iterable[Steps], delta: float) -> float:
    if not (taken := [each for each in history if each.number]):
        return 0.0
    rdp = sum(_divergences(noise, rate) * number for noise, rate, number in taken)
    with warnings.catch_warnings(action="ignore"):  # that the best order is the last
        found, _ = _opacus().analysis.rdp.get_privacy_spent(orders=_ORDERS, rdp=rdp, delta=delta)
    return max(0.0, float(found))


@lru_cache(maxsize=4096)
def epsilon(history: tuple[Steps, ...], delta: float) -> float:
    """Return the tighter of the two bounds."""
    bound, steps = renyi_epsilon(history, delta), sum(each.number for each in history)
    grid = 200 * (1.5 * bound + 3) * math.sqrt(10 * steps)
    if not (0 < bound <= _MOST_EPSILON and grid <= _MOST_GRID and delta >= _LEAST_DELTA):
        return bound
    (accountant := _opacus().PRVAccountant()).history = [each for each in history if each.number]
    with suppress(RuntimeError, ValueError), warnings.catch_warnings(action="ignore"):
        if 0 < (tighter := float(accountant.get_epsilon(delta))) < bound:
            return tighter
    return bound


@cache
def noise_for(target: float, delta: float, rate: float, steps: int) -> float:
    """Return a noise multiplier that spends at most `target`, and within about 1% of it."""

    def excess(noise: float) -> float:
        return math.log(max(epsilon((Steps(noise, rate, steps),), delta), 1e-9) / target)

    low, high = _NOISES
    # From the Gaussian limit, which is close. Each evaluation takes a part of a second.
    guess = rate * math.sqrt(2 * steps * math.log(1 / delta)) / target
    noise, last = min(max(guess, 0.8), high), None
    while True:
        noise = float(f"{noise:.3g}")
        if -0.01 <= (over := excess(noise)) <= 0 or (over < 0 and noise <= _NOISES[0]):
            return noise
        low, high = (noise, high) if over > 0 else (low, noise)
        if high <= 1.011 * low:
            break
        slope = (over - last[1]) / math.log(noise / last[0]) if last else -1.5
        last, step = (noise, over), -(over + 0.005) / min(slope, -0.2)
        noise *= math.exp(max(-1.0, min(1.0, step)))
        if not low * 1.005 < noise < high / 1.005:
            noise = math.sqrt(low * high)
    if excess(high) > 0:
        raise InputError(f"No noise gets epsilon down to {target:g} at this delta. Raise either.")
    return high


@cache
def _divergences(noise: float, rate: float) -> NDArray[np.float64]:
    rdp = _opacus().analysis.rdp
    return rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=_ORDERS)


def _opacus() -> Any:
    handlers = logging.root.handlers[:]
    from opacus import accountants

    logging.root.handlers[:] = handlers  # importing Opacus sets up logging for the whole process
    return accountants
