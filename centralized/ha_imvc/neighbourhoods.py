"""Hyperedges from each view's own neighbourhoods, and how far the views agree.

These know nothing of the codes. So they can correct the code of a sample with one poor view, by
the codes of its neighbours in that view, who have others too.
"""

import warnings

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from centralized.ha_imvc.anchors import MOST_FOR_THE_START, edge_means, incidence, nearest_codes
from centralized.ha_imvc.views import Array, Views

Edges = list[sparse.csr_array]  # for each view, (samples, its hyperedges)
_LEAST_DISAGREEMENT = 0.05  # so that views which all agree keep like weights


def centres_of(views: Views, count: int, rng: np.random.RandomState) -> list[Array]:
    centres = []
    for x in views.observed:
        some = x[rng.permutation(len(x))[: max(MOST_FOR_THE_START, 10 * count)]]
        means = KMeans(max(2, min(count, len(x) // 3)), n_init=1, max_iter=20, random_state=rng)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # repeats
            centres.append(means.fit(some).cluster_centers_)
    return centres


def edges_of(views: Views, centres: list[Array], neighbours: int) -> Edges:
    """A sample is in the hyperedges of its nearest centres, in each view that it has."""
    edges = []
    for (rows, x), own in zip(views, centres):
        alone, count = Views(np.ones((len(x), 1), bool), [x]), min(neighbours, len(own) - 1)
        found = incidence(nearest_codes(alone, [own], count), count).tocoo()
        places = rows[found.row], found.col
        edges.append(sparse.csr_array((found.data, places), shape=(len(views), len(own))))
    return edges


def joined(edges: Edges, view_weights: Array) -> sparse.csr_array:
    """Return all views' hyperedges. A sample's shares follow the views' weights, and sum to 1."""
    weighted = sparse.hstack([own * weight for own, weight in zip(edges, view_weights)], "csr")
    return sparse.csr_array(sparse.diags_array(1 / weighted.sum(1)) @ weighted)


def weights_by_agreement(views: Views, edges: Edges, embedding: Array) -> Array:
    """Each view places a sample at the mean of its hyperedges. A view weighs 1 / e^2, where e is
    its mean squared distance from where the sample's other views place it.
    """
    total, errors = sum(own @ edge_means(own, embedding) for own in edges), []
    has_others = views.mask.sum(1) > 1
    for seen, own in zip(views.mask.T, edges):
        if not len(rows := np.flatnonzero(seen & has_others)):  # the only view
            return np.ones(1)
        places = own[rows] @ edge_means(own, embedding)
        gaps = normalize(places) - normalize(np.asarray(total)[rows] - places)
        errors.append(np.square(gaps).sum(1).mean())
    weights = (np.array(errors) + _LEAST_DISAGREEMENT) ** -2
    return weights / weights.sum()
