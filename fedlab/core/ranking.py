"""How well scores separate two classes, and resamples for paired intervals."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedlab.core.intervals import DRAWS, draws

Weights = NDArray[np.float64]  # [1 + resamples, samples]: how often each sample is drawn


def resamples(labels: ArrayLike, groups: ArrayLike | None = None, seed: int = 0) -> Weights:
    """The data itself, and 1,000 bootstrap draws: of whole `groups`, or else within each class."""
    labels, rng = np.asarray(labels, bool), np.random.default_rng(seed)
    weights = np.ones((1 + DRAWS, len(labels)))
    if groups is not None:
        members = np.unique(groups, return_inverse=True)[1]
        weights[1:] = draws(members.max() + 1, rng)[:, members]
    else:
        for chosen in filter(np.any, (labels, ~labels)):
            weights[1:, chosen] = draws(chosen.sum(), rng)
    return weights[(weights @ labels > 0) & (weights @ ~labels > 0)]


def _curve(scores: ArrayLike, labels: ArrayLike, weights: Weights) -> tuple[Any, Any]:
    """False and true positive rates, from 0, as the threshold falls past each distinct score."""
    order = np.argsort(-np.asarray(scores, float), kind="stable")
    ranked, positive = np.asarray(scores)[order], np.asarray(labels, bool)[order]
    ends = np.append(ranked[1:] != ranked[:-1], True)
    sums = [(weights[:, order] * side).cumsum(1)[:, ends] for side in (~positive, positive)]
    false, true = (np.pad(each / each[:, -1:], ((0, 0), (1, 0))) for each in sums)
    return false, true


def roc(scores: ArrayLike, labels: ArrayLike) -> tuple[Any, Any]:
    false, true = _curve(scores, labels, np.ones((1, np.size(labels))))
    return false[0], true[0]


def auroc(scores: ArrayLike, labels: ArrayLike, weights: Weights) -> Any:
    """Return the area under the ROC curve for each row of `weights`. A tie counts a half."""
    false, true = _curve(scores, labels, weights)
    return np.trapezoid(true, false, axis=1)


def true_positive_rate(scores: ArrayLike, labels: ArrayLike, weights: Weights, fpr: float) -> Any:
    """The most that a threshold reaches with at most `fpr` false positives."""
    false, true = _curve(scores, labels, weights)
    return (true * (false <= fpr + 1e-12)).max(1)
