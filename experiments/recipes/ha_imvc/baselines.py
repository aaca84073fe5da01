"""Simpler ways to cluster views with gaps. Each gives its clusters for a few settings."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.cluster import KMeans, spectral_clustering
from sklearn.metrics.pairwise import euclidean_distances

from centralized.ha_imvc.views import Views

Settings = dict[str, NDArray[np.intp]]
MOST_FOR_SPECTRAL = 10_000  # samples: it compares all pairs


def mean_fill(views: Views, names: list[str], clusters: int, seed: int) -> Settings:
    return {"": KMeans(clusters, n_init=10, random_state=seed).fit_predict(views.filled())}


def single_view(views: Views, names: list[str], clusters: int, seed: int) -> Settings:
    each = (Views(seen[:, None], [x]) for seen, x in zip(views.mask.T, views.observed))
    return {name: mean_fill(view, [], clusters, seed)[""] for name, view in zip(names, each)}


def shared_views(views: Views, names: list[str], clusters: int, seed: int) -> Settings:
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
        by_view.append((rows, rows[_nearest(squared)]))
    means = np.divide(total, shared, out=np.full_like(total, np.inf), where=shared > 0)
    graphs = {"by view": by_view, "by mean": [(np.arange(size), _nearest(means))]}
    for (kind, lists), count in ((graph, n) for graph in graphs.items() for n in (5, 10, 30)):
        links = np.hstack(
            [
                [rows.repeat(near[:, :count].shape[1]), near[:, :count].ravel()]
                for rows, near in lists
            ]
        )
        graph = sparse.csr_matrix((np.ones(links.shape[1]), links.astype(np.int32)), (size, size))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a graph in pieces, and of a solver's slow end
            found[f"{count} neighbours {kind}"] = spectral_clustering(
                graph + graph.T, n_clusters=clusters, random_state=seed, eigen_solver="lobpcg"
            )
    return found


def _nearest(squared: NDArray[np.float32]) -> NDArray[np.intp]:
    return squared.argsort(1)[:, 1:31]


BASELINES: dict[str, Callable[[Views, list[str], int, int], Settings]] = {
    "Spectral clustering": shared_views,
    "k-means, mean-filled": mean_fill,
    "k-means, one view": single_view,
}
