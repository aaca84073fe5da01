"""The chance that any of k samples is right."""

import math

from centralized.arguments import require
from fedlab.config.schema import Count, Whole
from fedlab.support.errors import InputError


def pass_at_k(n: int, c: int, k: int) -> float:
    """1 - C(n - c, k) / C(n, k), which is unbiased, from n samples of which c are right."""
    require(Count, n=n, k=k)
    require(Whole, c=c)
    if max(c, k) > n:
        raise InputError(f"Neither c={c} nor k={k} can exceed the {n} samples.")
    ways = math.comb(n, k)
    return (ways - math.comb(n - c, k)) / ways
