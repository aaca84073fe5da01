"""Simpler ways to cluster views with gaps. Each gives its clusters for a few settings."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.cluster import KMeans, spectral_clustering
from sklearn.metrics.pairwise import euclidean_distances

from centralized.ha_imvc.views import Views
from experiments.recipes.searching import Axis

Settings = dict[str, NDArray[np.intp]]
MOST_FOR_SPECTRAL = 10_000  # samples: it compares all pairs
SPECTRAL, GRAPHS = "Spectral clustering", ("by view", "by mean")
NEIGHBOURS = Axis((5, 10, 30), below=(1, 2, 3), above=(60, 120, 240, 480))


def mean_fill(views: Views, names: list[str], clusters: int, seed: int) -> Settings:
    return {"": KMeans(clusters, n_init=10, random_state=seed).fit_predict(views.filled())}


def single_view(views: Views, names: list[str], clusters: int, seed: int) -> Settings:
    each = (Views(seen[:, None], [x]) for seen, x in zip(views.mask.T, views.observed))
    return {name: mean_fill(view, [], clusters, seed)[""] for name, view in zip(names, each)}


def spectral_setting(count: int, graph: str) -> str:
    return f"{count} neighbours {graph}"


def shared_views(
    views: Views,
    names: list[str],
    clusters: int,
    seed: int,
    counts: Sequence[int] = NEIGHBOURS.start,
) -> Settings:
    """Spectral clustering. A sample's neighbours are its nearest in each view that it has, or
    its nearest by the mean distance over the views that two samples share.
    """
    size, found = len(views), {}
    total, shared = np.zeros((2, size, size), np.float32)
    by_view = []
    for rows, x in views:
        squared = euclidean_distances(x, squared=True).astype(np.float32)
        total[np.ix_(rows, rows)] += squared
        shared[np.ix_(rows, rows)] += 1
        by_view.append((rows, rows[_nearest(squared, max(counts))]))
    means = np.divide(total, shared, out=np.full_like(total, np.inf), where=shared > 0)
    graphs = dict(zip(GRAPHS, (by_view, [(np.arange(size), _nearest(means, max(counts)))])))
    for (kind, lists), count in ((graph, n) for graph in graphs.items() for n in counts):
        links = np.hstack(
            [
                [rows.repeat(near[:, :count].shape[1]), near[:, :count].ravel()]
                for rows, near in lists
            ]
        )
        graph = sparse.csr_matrix((np.ones(links.shape[1]), links.astype(np.int32)), (size, size))
        with warnings.catch_warnings(action="ignore"):  # disconnected graph, or slow convergence
            found[spectral_setting(count, kind)] = spectral_clustering(
                graph + graph.T, n_clusters=clusters, random_state=seed, eigen_solver="lobpcg"
            )
    return found


def _nearest(squared: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    return squared.argsort(1)[:, 1 : count + 1]


BASELINES: dict[str, Callable[[Views, list[str], int, int], Settings]] = {
    SPECTRAL: shared_views,
    "k-means, mean-filled": mean_fill,
    "k-means, one view": single_view,
}
