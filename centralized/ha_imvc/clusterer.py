"""HA-IMVC as a scikit-learn clusterer."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from centralized.arguments import require
from centralized.estimators import Saveable
from centralized.ha_imvc import anchors as hypergraph
from centralized.ha_imvc import neighbourhoods
from centralized.ha_imvc.fillers import FillerRows, find_fillers, with_zeros, without_fillers
from centralized.ha_imvc.matching import ids_of_frames, matched_frames
from centralized.ha_imvc.objective import Objective
from centralized.ha_imvc.views import Array, Views, column_names, read_views, require_list
from fedlab.config.schema import Count, NonNegative, Whole
from fedlab.support.errors import InputError, listing

_ANCHORS_PER_CLUSTER, _CENTRES_PER_ANCHOR = 10, 2
_LEAST_NEW_ROWS = 30


class HAIMVC(ClusterMixin, Saveable):  # type: ignore[misc]
    """Clusters samples that are each seen in some of several views.

    Each sample is coded by a few anchors, and its code is pulled towards those of its neighbours
    in each view. Each anchor is then a hyperedge of its samples, and the clusters are spectral ones
    of that hypergraph. Time and memory are linear in the samples.

    Parameters
    ----------
    n_anchors : by default ten for each cluster. There are fewer anchors than samples.
    n_neighbors : the hyperedges of a sample, and fewer than the anchors.
    lambda_graph, lambda_ridge : how alike the codes of neighbours are, and how even.
    completeness_power : a sample's weight is its share of observed views to this power.
    adaptive_views : whether views that agree with the others get more weight.
    max_iter : rounds of codes, anchors and view weights. At 0 the first anchors are final.
    filler_rows : whether rows that look like fillers, such as zeros or a repeated mean, are
        "missing" or "observed". By default they are refused.

    Attributes
    ----------
    labels_, embedding_ : of the fitted samples, as `predict` and `transform` give them.
    samples_ : the identifiers of those samples if the views were matched by a column, else None.
    anchors_ : one (anchors, columns) array for each view, in standard units.
    hypergraph_ : the sparse (samples, anchors) incidence matrix. Its rows sum to 1.
    view_weights_, sample_weights_ : the first sum to 1, and the second have the mean 1.
    objective_ : after each round. It need not fall, because the weights change.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_anchors: int | None = None,
        n_neighbors: int = 5,
        lambda_graph: float = 2.0,
        lambda_ridge: float = 0.01,
        completeness_power: float = 1.0,
        adaptive_views: bool = True,
        max_iter: int = 8,
        filler_rows: FillerRows = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_anchors = n_anchors
        self.n_neighbors = n_neighbors
        self.lambda_graph = lambda_graph
        self.lambda_ridge = lambda_ridge
        self.completeness_power = completeness_power
        self.adaptive_views = adaptive_views
        self.max_iter = max_iter
        self.filler_rows = filler_rows
        self.random_state = random_state

    def fit(self, Xs: Sequence[ArrayLike], y: Any = None, mask: ArrayLike | None = None) -> Self:
        """`Xs` has an array for each view. A row is missing if it is all NaN, or if it is False
        in `mask`, of shape (samples, views). `y` is ignored.

        Rows match by position. Data frames that share a column of identifiers match by that
        column, and the samples are then in the order in which they first appear.
        """
        require_list(Xs)
        self.ids_ = ids_of_frames(Xs)
        Xs, self.samples_ = self._matched(Xs, mask)
        views, rng = read_views(Xs, mask), check_random_state(self.random_state)
        count = self._count_anchors(len(views))
        self.fillers_ = [x[:0].copy() for x in views.observed]
        if self.filler_rows != "observed":
            views = self._without(views, fillers := find_fillers(views))
            self.fillers_ = with_zeros(views, fillers)
        views.require_linked()
        self.columns_ = column_names(Xs)
        self.means_, self.factors_ = views.scaling()
        views.standardise(self.means_, self.factors_)
        self.n_neighbors_ = min(self.n_neighbors, count - 1)
        self.mean_completeness_ = float(self._completeness(views).mean())
        self.sample_weights_ = self._completeness(views) / self.mean_completeness_

        self.anchors_ = start = hypergraph.consensus_anchors(
            views, self.sample_weights_, count, rng
        )
        self.view_weights_ = np.full(len(start), 1 / len(start))
        problem, self.objective_ = self._objective(views), []
        codes = hypergraph.nearest_codes(views, start, self.n_neighbors_)
        self.centres_ = neighbourhoods.centres_of(views, _CENTRES_PER_ANCHOR * count, rng)
        by_view = neighbourhoods.edges_of(views, self.centres_, self.n_neighbors_)
        edges = neighbourhoods.joined(by_view, problem.view_weights)
        for _ in range(self.max_iter):
            codes = problem.better_codes(codes, edges)
            problem.anchors = problem.best_anchors(codes, start)
            if self.adaptive_views:
                shares = hypergraph.incidence(codes, self.n_neighbors_)
                places = normalize(shares @ hypergraph.projection(shares, self.n_clusters))
                problem.view_weights = neighbourhoods.weights_by_agreement(views, by_view, places)
                edges = neighbourhoods.joined(by_view, problem.view_weights)
            self.objective_.append(problem.value(codes, edges, start))
        self.first_anchors_, self.anchors_ = start, problem.anchors
        self.view_weights_, self.n_iter_ = problem.view_weights, self.max_iter
        self.edge_means_ = hypergraph.edge_means(edges, codes)
        del codes
        return self._cluster(self._encode(views), rng)

    def fit_predict(
        self, Xs: Sequence[ArrayLike], y: Any = None, mask: ArrayLike | None = None
    ) -> NDArray[np.intp]:
        return self.fit(Xs, mask=mask).labels_

    def fit_transform(
        self, Xs: Sequence[ArrayLike], y: Any = None, mask: ArrayLike | None = None
    ) -> Array:
        return self.fit(Xs, mask=mask).embedding_

    def transform(self, Xs: Sequence[ArrayLike], mask: ArrayLike | None = None) -> Array:
        """Each sample's place in the spectral embedding. It does not depend on the others,
        except that a filler which the fit did not see is recognised only among 30 rows or more.
        """
        check_is_fitted(self)
        Xs, _ = self._matched(Xs, mask)
        widths = [len(mean) for mean in self.means_]
        if len(Xs) != len(widths) or any(x is None for x in Xs):
            raise InputError(
                f"The views should have {listing(widths, 30)} columns. Give all {len(widths)}, "
                "with rows of NaN where one is missing."
            )
        views = read_views(Xs, mask)
        if (given := [x.shape[1] for x in views.observed]) != widths:
            raise InputError(
                f"The views should have {listing(widths, 30)} columns, in that order, and not "
                f"{listing(given, 30)}."
            )
        for view, (fitted, names) in enumerate(zip(self.columns_, column_names(Xs))):
            if fitted and names and fitted != names:
                raise InputError(
                    f"The columns of view {view} should be {listing(fitted)}, in order."
                )
        if self.filler_rows != "observed":
            views = self._without(views, self.fillers_)
            views = self._without(views, find_fillers(views, _LEAST_NEW_ROWS))
        edges = self._encode(views.standardise(self.means_, self.factors_))
        return normalize(edges @ self.projection_)

    def predict(self, Xs: Sequence[ArrayLike], mask: ArrayLike | None = None) -> NDArray[np.intp]:
        return pairwise_distances_argmin(self.transform(Xs, mask), self.cluster_centers_)

    def _matched(self, Xs: Sequence[Any], mask: Any) -> tuple[list[Any], list[str] | None]:
        require_list(Xs)
        Xs, samples = matched_frames(Xs, self.ids_)
        if samples and mask is not None:
            raise InputError("The views' rows are in different orders, so no mask fits them all.")
        return Xs, samples

    def _without(self, views: Views, fillers: list[Array]) -> Views:
        return without_fillers(views, fillers, self.filler_rows, "filler_rows", range(len(fillers)))

    def _count_anchors(self, samples: int) -> int:
        require(Count, n_clusters=self.n_clusters, n_neighbors=self.n_neighbors)
        require(Count | None, n_anchors=self.n_anchors)
        require(FillerRows, filler_rows=self.filler_rows)
        require(Whole, max_iter=self.max_iter)
        require(NonNegative, lambda_graph=self.lambda_graph, lambda_ridge=self.lambda_ridge)
        require(NonNegative, completeness_power=self.completeness_power)
        if samples <= max(self.n_clusters, 2):
            raise InputError(f"{samples} samples are too few for {self.n_clusters} clusters.")
        wanted = self.n_anchors or min(
            _ANCHORS_PER_CLUSTER * self.n_clusters, max(samples // 3, self.n_clusters, 2)
        )
        if wanted < max(self.n_clusters, 2):
            raise InputError(f"n_anchors={wanted} should be at least n_clusters, and at least 2.")
        return min(wanted, samples - 1)

    def _completeness(self, views: Views) -> Array:
        return views.mask.mean(1) ** self.completeness_power

    def _objective(self, views: Views) -> Objective:
        weights = self._completeness(views) / self.mean_completeness_
        strengths = self.lambda_graph, self.lambda_ridge
        return Objective(views, weights, self.view_weights_, self.anchors_, *strengths)

    def _encode(self, views: Views) -> sparse.csr_array:
        """The fit's own rounds for each sample alone, with all else as the fit left it."""
        problem = self._objective(views)
        codes = hypergraph.nearest_codes(views, self.first_anchors_, self.n_neighbors_)
        if self.centres_:
            by_view = neighbourhoods.edges_of(views, self.centres_, self.n_neighbors_)
            edges = neighbourhoods.joined(by_view, self.view_weights_)
        for _ in range(self.n_iter_):
            if not self.centres_:  # a model that release 0.1.0 saved
                edges = hypergraph.incidence(codes, self.n_neighbors_)
            codes = problem.better_codes(codes, edges, self.edge_means_)
        return hypergraph.incidence(codes, self.n_neighbors_)

    def _cluster(self, edges: sparse.csr_array, rng: np.random.RandomState) -> Self:
        self.projection_ = hypergraph.projection(edges, self.n_clusters)
        self.hypergraph_, self.embedding_ = edges, normalize(edges @ self.projection_)
        means = KMeans(self.n_clusters, n_init=10, random_state=rng).fit(self.embedding_)
        self.cluster_centers_ = means.cluster_centers_
        self.labels_ = pairwise_distances_argmin(self.embedding_, self.cluster_centers_)
        return self

    def _content(self) -> dict[str, Any]:
        content, edges = super()._content(), self.hypergraph_
        content["fitted"]["hypergraph_"] = (edges.data, edges.indices, edges.indptr)
        if isinstance(self.random_state, np.random.RandomState):  # it has been drawn from
            content["parameters"]["random_state"] = None
        return content

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        model = super()._from_content(content)
        if "fillers_" not in content["fitted"]:  # release 0.1.0 took each row as it was
            model.filler_rows, model.ids_, model.samples_ = "observed", {}, None
            model.centres_ = []
            model.fillers_ = [np.empty((0, len(mean))) for mean in model.means_]
        shape = (len(model.labels_), len(model.projection_))
        model.hypergraph_ = sparse.csr_array(model.hypergraph_, shape=shape)
        return model
