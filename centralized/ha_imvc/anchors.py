"""Anchors that mean the same in every view, and the hypergraph that they span."""

import warnings

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from centralized.ha_imvc.views import Array, Views
from fedlab.support.errors import InputError

_ROUNDS, MOST_FOR_THE_START = 8, 10_000


def consensus_anchors(
    views: Views, weights: Array, count: int, rng: np.random.RandomState
) -> list[Array]:
    """k-means on the filled views, and then rounds that read the observed cells alone."""
    chosen = rng.permutation(len(views)) < max(MOST_FOR_THE_START, 10 * count)
    some, own = views.select(chosen), weights[chosen]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # repeated samples leave anchors idle
        start = KMeans(count, n_init=1, random_state=rng).fit(some.filled(), sample_weight=own)
    anchors = _members_means(some, own, start.labels_, count)
    for _ in range(_ROUNDS - 1):
        anchors = _members_means(views, weights, distances(views, anchors).argmin(1), count)
    return anchors


def _members_means(views: Views, weights: Array, nearest: Array, count: int) -> list[Array]:
    anchors = []
    for rows, x in views:
        entries = (weights[rows], (nearest[rows], np.arange(len(rows))))
        members = sparse.csr_array(entries, shape=(count, len(rows)))
        anchors.append(members @ x / (members.sum(1)[:, None] + 1e-3))
    return anchors


def distances(views: Views, anchors: list[Array]) -> Array:
    """Squared, over each sample's observed views, less a constant of that sample."""
    total = np.zeros((len(views), len(anchors[0])))
    for (rows, x), own in zip(views, anchors):
        total[rows] += np.square(own).sum(1) - x @ (2 * own.T)
    return total


def nearest_codes(views: Views, anchors: list[Array], neighbours: int) -> Array:
    """z_ij follows how much nearer anchor j is than the first one that is left out."""
    squared = distances(views, anchors)
    codes = np.maximum(np.partition(squared, neighbours)[:, neighbours, None] - squared, 0)
    tied = np.flatnonzero(~codes.any(1))
    codes[tied, squared[tied].argmin(1)] = 1
    return codes / codes.sum(1, keepdims=True)


def incidence(codes: Array, neighbours: int) -> sparse.csr_array:
    """H: each sample belongs to the hyperedges of its largest codes, with shares that sum to 1."""
    top = np.sort(np.argpartition(-codes, neighbours - 1)[:, :neighbours])
    shares = np.take_along_axis(codes, top, 1)
    shares /= shares.sum(1, keepdims=True)
    starts = np.arange(len(codes) + 1) * neighbours
    found = sparse.csr_array((shares.ravel(), top.ravel(), starts), shape=codes.shape)
    found.eliminate_zeros()
    return found


def edge_scales(edges: sparse.csr_array) -> Array:
    """B = H diag(these), and the Laplacian is I - B B^T. An empty hyperedge gets 0."""
    degrees = edges.sum(0)
    return np.divide(1, np.sqrt(degrees), out=np.zeros_like(degrees), where=degrees > 0)


def edge_means(edges: sparse.csr_array, codes: Array) -> Array:
    """H times these is B B^T Z."""
    return np.square(edge_scales(edges))[:, None] * (edges.T @ codes)


def smoothness(edges: sparse.csr_array, codes: Array) -> float:
    """tr(Z^T L Z)"""
    return float(np.vdot(codes, codes) - np.vdot(edges.T @ codes, edge_means(edges, codes)))


def projection(edges: sparse.csr_array, clusters: int) -> Array:
    """H times this holds the top left singular vectors of B, found from the small matrix B^T B.

    It takes a fifth more than there are clusters, since a wide cluster can use up two of them.
    """
    scales = edge_scales(edges)
    values, vectors = np.linalg.eigh(scales[:, None] * (edges.T @ edges).toarray() * scales)
    if (rank := (values > 1e-10).sum()) < clusters:
        raise InputError(f"Too few samples differ from each other for {clusters} clusters.")
    top = slice(None, -min(rank, clusters + clusters // 5) - 1, -1)
    return scales[:, None] * vectors[:, top] / np.sqrt(values[top])
