"""Making views go missing, and scoring clusters against known classes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils import check_random_state

from centralized.arguments import require
from centralized.ha_imvc.views import Array, Mask, read_views
from fedlab.config.schema import NonNegative
from fedlab.support.errors import InputError

Unit = Literal["cells", "samples"]


def make_missing(
    Xs: Sequence[ArrayLike],
    rate: float,
    *,
    of: Unit = "cells",
    random_state: int | np.random.RandomState | None = None,
) -> list[Array]:
    """Copies of the views, with rows of NaN. Every sample keeps a view.

    Papers mean either of two things by a rate: the share of (sample, view) `cells` that are
    missing, or the share of `samples` that miss any. Those that already do count.
    """
    kept = thinned(read_views(Xs, None).mask, rate, of, check_random_state(random_state))
    return [np.where(seen[:, None], np.asarray(x, float), np.nan) for x, seen in zip(Xs, kept.T)]


def thinned(mask: Mask, rate: float, of: Unit, rng: np.random.RandomState) -> Mask:
    require(NonNegative, rate=rate)
    require(Unit, of=of)
    (samples, views), mask = mask.shape, mask.copy()
    most = 1 - 1 / views if of == "cells" else float(views > 1)
    if rate > most + 1e-12:
        raise InputError(
            f"A rate of {rate:g} of the {of} is above {most:.4g}, and would leave a sample no view."
        )
    order = np.where(mask, rng.random_sample(mask.shape), 2).argsort(1).argsort(1)
    if of == "cells":
        spare = np.flatnonzero(mask & (order > 0))
        mask.flat[rng.permutation(spare)[: max(0, round(rate * mask.size) - (~mask).sum())]] = False
    elif views > 1:
        whole = np.flatnonzero(mask.all(1))
        chosen = rng.permutation(whole)[: max(0, round(rate * samples) - (samples - len(whole)))]
        mask[chosen] = order[chosen] < rng.randint(1, views, (len(chosen), 1))
    return mask


def clustering_accuracy(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """The share of samples that are right under the best pairing of clusters with classes."""
    classes, clusters = np.asarray(y_true), np.asarray(y_pred)
    if classes.ndim != 1 or classes.shape != clusters.shape or not classes.size:
        raise InputError(f"The labels have the shapes {classes.shape} and {clusters.shape}.")
    counts = contingency_matrix(classes, clusters)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(classes))
