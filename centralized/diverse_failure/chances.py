"""The exact chance that a vote of k samples is right, with ties drawn fairly.

The answers' counts are independent Poisson (or binomial) variables, given that they sum to k. So
the chance is a coefficient of a product of polynomials, in which y marks each answer that ties.
A tie with t others is won with chance 1 / (1 + t), the integral of y^t over [0, 1].
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from centralized.arguments import require
from fedlab.config.schema import Count
from fedlab.support.errors import InputError


def vote_accuracy(probs: ArrayLike, k: int) -> float:
    """`probs` are the chances of the answers, with the right one first."""
    from scipy import stats

    require(Count, k=k)
    chances = np.asarray(probs, float)
    if chances.ndim != 1 or not ((chances >= 0).all() and abs(chances.sum() - 1) < 1e-5):
        raise InputError("probs should be a list of chances that sum to 1, the right one first.")
    means = k * np.append(chances / chances.sum(), 0)
    return _won(stats.poisson.pmf(np.arange(k + 1), means[:, None])) / stats.poisson.pmf(k, k)


def subset_accuracy(answers: Sequence[Hashable], right: Hashable, k: int) -> float:
    """The mean over all subsets of k of these samples: an unbiased estimate. None is no vote."""
    counts = Counter(answers)
    hits, idle = counts.pop(right, 0), counts.pop(None, 0)
    return _subsets_won((hits, *sorted(counts.values()), idle), k) if hits else 0


@lru_cache(2**14)
def _subsets_won(counts: tuple[int, ...], k: int) -> float:
    from scipy import stats

    sizes = np.array([*counts, sum(counts)])
    laws = stats.binom.pmf(np.arange(k + 1), sizes[:, None], k / sum(counts))
    return _won(laws[:-1]) / laws[-1, k]


def _won(laws: NDArray[np.float64]) -> float:
    """`laws[a, c]` is the chance that answer a is given c times. The last a is no vote."""
    k, wrong, total = laws.shape[1] - 1, laws[1:-1], 0.0
    nodes, weights = np.polynomial.legendre.leggauss(min(len(wrong), k) // 2 + 1)
    y = (nodes[:, None] + 1) / 2
    for votes in range(1, k + 1):
        left = k - votes
        product = np.tile(laws[-1, : left + 1], (len(y), 1))
        added = np.arange(left + 1) - np.arange(left + 1)[:, None]
        fewer, as_many = (added >= 0) & (added < votes), added == votes
        for law in wrong:
            product = product @ (fewer * law[added]) + y * law[votes] * (product @ as_many)
        total += laws[0, votes] * (weights @ product[:, left]) / 2
    return float(total)
