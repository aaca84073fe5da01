"""Scores against known membership, and a threshold from known non-members."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from centralized.aeca.statistics import HALVES, NO_REFERENCE
from centralized.arguments import require
from fedlab.config.schema import Inside
from fedlab.core import ranking
from fedlab.core.intervals import Estimate, percentiles, proportion
from fedlab.support.errors import InputError

LEAST_TO_RECOMMEND = 10


@dataclass(frozen=True)
class Evaluation:
    auroc: Estimate
    tpr: Estimate  # at the false-positive rate that was asked for
    minus_first: Estimate  # its AUROC minus that of the first method, paired


def evaluate(
    scores: Mapping[str, ArrayLike], labels: ArrayLike, fpr: float = 0.05, seed: int = 0
) -> dict[str, Evaluation]:
    """By method, with 95% bootstrap intervals. A label is 1 for a member and 0 otherwise."""
    require(Inside, fpr=fpr)
    _require_labelled(scores, labels)
    weights = ranking.resamples(labels, seed=seed)
    areas = {name: ranking.auroc(values, labels, weights) for name, values in scores.items()}
    fewest = int(min(members := np.sum(labels), np.size(labels) - members))
    return {
        name: Evaluation(
            _interval(own, fewest),
            _interval(ranking.true_positive_rate(scores[name], labels, weights, fpr), fewest),
            percentiles(own - next(iter(areas.values()))),
        )
        for name, own in areas.items()
    }


def _interval(resampled: Any, texts: int) -> Estimate:
    """Where all resamples agree, as for a few texts, they would claim certainty."""
    if (found := percentiles(resampled)).low < found.high:
        return found
    _, low, high = proportion(np.arange(texts) < round(found.value * texts))
    return Estimate(found.value, min(low, found.value), max(high, found.value))


def _require_labelled(scores: Mapping[str, ArrayLike], labels: ArrayLike) -> None:
    if not isinstance(scores, Mapping) or not scores:
        raise InputError("The scores should be by method, as in {'mine': values}.")
    if set(np.ravel(labels).tolist()) != {0, 1}:
        raise InputError("The labels should be 1 for members and 0 for the others, with both.")
    for name, values in scores.items():
        if np.shape(values) != np.shape(labels) or not np.isfinite(values).all():
            raise InputError(
                f"{name} should have one finite score for each label. Drop NaNs first."
            )


@dataclass(frozen=True)
class Recommendation:
    method: str
    held_out: Evaluation  # on the texts that had no say in the choice, against the first method


def recommend(
    scores: Mapping[str, ArrayLike], labels: ArrayLike, fpr: float = 0.05, seed: int = 0
) -> Recommendation:
    """Choose the method with the best AUROC on half of the texts, and judge it on the rest."""
    _require_labelled(scores, labels)
    labels, rng = np.asarray(labels, bool), np.random.default_rng(seed)
    sides = [rng.permutation(np.flatnonzero(own)) for own in (labels, ~labels)]
    if min(map(len, sides)) < LEAST_TO_RECOMMEND:
        raise InputError(f"Choosing needs {LEAST_TO_RECOMMEND} members, and as many non-members.")
    chosen, held = (np.concatenate([own[start::2] for own in sides]) for start in (0, 1))
    whole = {
        n: np.asarray(v) for n, v in scores.items() if n.removesuffix(NO_REFERENCE) not in HALVES
    }
    once = np.ones((1, len(chosen)))
    best = max(whole, key=lambda n: ranking.auroc(whole[n][chosen], labels[chosen], once)[0])
    rivals = {name: whole[name][held] for name in (next(iter(whole)), best)}
    return Recommendation(best, evaluate(rivals, labels[held], fpr, seed)[best])


def threshold_rank(count: int, fpr: float) -> int:
    require(Inside, fpr=fpr)
    if (rank := math.ceil((count + 1) * (1 - Fraction(str(fpr))))) > count:
        least = math.ceil(1 / Fraction(str(fpr)) - 1)
        raise InputError(
            f"A false-positive rate of {fpr:g} needs {least} non-members, not {count}."
        )
    return rank


def threshold(nonmembers: ArrayLike, fpr: float) -> float:
    """An exchangeable text scores above the ceil((n + 1)(1 - fpr))-th least with at most `fpr`."""
    values = np.asarray(nonmembers, float)
    values = np.sort(values[~np.isnan(values)])
    return float(values[threshold_rank(len(values), fpr) - 1])
