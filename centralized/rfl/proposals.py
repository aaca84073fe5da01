"""The rules that one client proposes, which are grown greedily on random columns.

With p rows of the class and n others under a rule, a further condition is chosen by FOIL's gain,
p' (log(p' / (p' + n')) - log(p / (p + n))). It must keep `least` rows of the class, and rule out
as many rows by their values, so that neither side of a condition is a few people's.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from centralized.rfl.conditions import ALWAYS, Conditions

_SHARE, _MOST_INPUTS, _MOST_ATTEMPTS = 0.3, 64, 32  # of the inputs, among which one step chooses
_ROWS = 4000  # in all, that the search looks at


def propose(
    conditions: Conditions,
    x: Tensor,
    y: NDArray[np.int64],
    rng: np.random.Generator,
    *,
    wanted: int,
    length: int,
    least: int,
) -> list[tuple[int, ...]]:
    """Return up to `wanted` different rules, in which the classes take turns."""
    classes = np.unique(y)
    each = max(4 * least, _ROWS // max(len(classes), 1))
    rows = [row for c in classes for row in rng.permutation(np.flatnonzero(y == c))[:each]]
    x, is_own, found = x[rows], y[rows] == classes[:, None], dict[tuple[int, ...], None]()
    if len(classes) < 2:
        return []
    for _ in range(min(_MOST_ATTEMPTS, wanted // (len(classes) * length) + 2)):
        rules, covered = np.full((len(classes), length), ALWAYS), np.ones_like(is_own)
        for place in range(length):
            count = min(math.ceil(_SHARE * x.shape[1]), _MOST_INPUTS)
            ids = conditions.on(rng.choice(x.shape[1], count, replace=False))
            holds = conditions.fire(x, torch.from_numpy(ids[:, None]).to(x.device)).cpu().numpy()
            gains = _gains(covered & is_own, covered & ~is_own, holds, least)
            fails = conditions.apply_to(x, ids).cpu().numpy() & ~holds
            gains *= ~conditions.clash(rules, ids) & (covered.astype(float) @ fails >= least)
            for index in np.flatnonzero(gains.max(1) > 0):
                best = gains[index].argmax()
                rules[index, place], covered[index] = ids[best], covered[index] & holds[:, best]
                used = sorted(c for c in rules[index].tolist() if c != ALWAYS)
                found[(*used, *[ALWAYS] * (length - len(used)))] = None
    return list(found)[:wanted]


def _gains(
    own: NDArray[np.bool], others: NDArray[np.bool], holds: NDArray[np.bool], least: int
) -> NDArray[np.float64]:
    """Return [classes, conditions], given the covered rows [classes, rows] of each kind."""
    p, n = (rows.astype(float) @ holds.astype(float) for rows in (own, others))
    before_p, before_n = own.sum(1, keepdims=True), others.sum(1, keepdims=True)
    lift = np.log((p + 0.5) / (p + n + 1)) - np.log((before_p + 0.5) / (before_p + before_n + 1))
    return p * lift * (p >= least)
