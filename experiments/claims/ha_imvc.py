"""Claims about the anchor hypergraph and the steps on it, on Gaussian clusters in three views."""

import tracemalloc
from collections.abc import Callable

import numpy as np
from scipy import sparse

from centralized.ha_imvc import HAIMVC, anchors, make_missing
from centralized.ha_imvc.views import Array, read_views
from experiments.claims.shared import Sizes, seeds, slope
from fedlab.config.schema import Count, Seed
from fedlab.verify import Curves, Evidence, claim, main

_CLUSTERS = 4


def _views(seed: int, samples: int = 240, more_signals: tuple[float, ...] = ()) -> list[Array]:
    rng, classes = np.random.default_rng(seed), np.arange(samples) % _CLUSTERS
    signals = [1.5, 1.5, 1.5, *more_signals]
    views = [
        signal * rng.standard_normal((_CLUSTERS, 12))[classes] + rng.standard_normal((samples, 12))
        for signal in signals
    ]
    return make_missing(views, 0.3, random_state=seed % 2**32)


def _fit(views: list[Array], seed: int, mask: Array | None = None, **changes: object) -> HAIMVC:
    model = HAIMVC(_CLUSTERS, random_state=seed % 2**32).set_params(**changes)
    return model.fit(views, mask=mask)


def _laplacian(edges: sparse.csr_array, scales: Array) -> Array:
    scaled = edges.toarray() * scales
    return np.eye(len(scaled)) - scaled @ scaled.T


@claim("theorem")
def laplacian_is_normalised(seed: Seed = 0) -> Evidence:
    """The Laplacian's eigenvalues lie in [0, 1], and it sends the constant vector to 0."""
    edges = _fit(_views(seed), seed).hypergraph_

    def violations(scales: Array) -> list[float]:
        values = np.linalg.eigvalsh(laplacian := _laplacian(edges, scales))
        return [max(0, -values[0]), max(0, values[-1] - 1), np.abs(laplacian.sum(1)).max()]

    return Evidence(
        "violation",
        violations(anchors.edge_scales(edges)),
        high=1e-10,
        control=violations(np.ones(edges.shape[1])),
        control_name="without the hyperedges' degrees",
        at=["below 0", "above 1", "L 1"],
    )


@claim("theorem")
def penalty_is_spread_within_hyperedges(seed: Seed = 0) -> Evidence:
    """tr(Z^T L Z) is the weighted scatter of codes about their hyperedges' weighted means."""
    edges = _fit(_views(seed), seed).hypergraph_
    codes = np.random.default_rng(seed).dirichlet(np.ones(edges.shape[1]), edges.shape[0])

    def gap(weights_for_the_mean: Callable[[Array], Array]) -> float:
        spread = 0.0
        for shares in (column for column in edges.toarray().T if column.any()):
            mean = np.average(codes, 0, weights_for_the_mean(shares))
            spread += shares @ np.square(codes - mean).sum(1)
        return abs(spread / anchors.smoothness(edges, codes) - 1)

    return Evidence(
        "relative difference",
        gap(lambda shares: shares),
        high=1e-10,
        control=gap(np.sign),
        control_name="unweighted means",
    )


@claim("theorem")
def masked_rows_are_never_read(seed: Seed = 0) -> Evidence:
    """Whatever a masked row holds, the embedding and the labels are the same to the bit."""
    views, rng = _views(seed), np.random.default_rng(seed)
    mask, clean = np.column_stack([~np.isnan(x[:, 0]) for x in views]), _fit(views, seed)
    junk = [np.where(np.isnan(x), 50 * rng.standard_cauchy(x.shape), x) for x in views]
    return Evidence(
        "largest change of the embedding",
        np.abs(_fit(junk, seed, mask).embedding_ - clean.embedding_).max(),
        high=0,
        control=np.abs(_fit(junk, seed).embedding_ - clean.embedding_).max(),
        control_name="without the mask",
    )


@claim("theorem")
def steps_descend(seed: Seed = 0, steps: Count = 20) -> Evidence:
    """With the hypergraph and the weights fixed, neither the anchors' step nor a projected
    gradient step on the codes raises the objective.
    """
    model = _fit(arrays := _views(seed), seed, max_iter=0)
    views, start = (
        read_views(arrays, None).standardise(model.means_, model.factors_),
        model.anchors_,
    )

    def largest_rise(step_size: float) -> float:
        problem, edges = model._objective(views), model.hypergraph_
        codes = anchors.nearest_codes(views, start, model.n_neighbors_)
        values = [problem.value(codes, edges, start)]
        for _ in range(steps):
            codes = problem.better_codes(codes, edges, steps=1, step_size=step_size)
            values.append(problem.value(codes, edges, start))
            problem.anchors = problem.best_anchors(codes, start)
            values.append(problem.value(codes, edges, start))
        return float(np.diff(values).max() / values[0])

    return Evidence(
        "largest rise / first value",
        largest_rise(1),
        high=1e-12,
        control=largest_rise(100),
        control_name="100 times the step",
    )


@claim("empirical")
def memory_is_linear(seed: Seed = 0, samples: Sizes = (2000, 8000, 32000)) -> Evidence:
    """A fit's peak memory grows no faster than the samples. The benchmark has its time."""

    def peak(work: Callable[[], object]) -> int:
        tracemalloc.start()
        try:
            work()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peaks = []
    for views in (_views(seed, count) for count in samples):
        peaks.append(peak(lambda views=views: _fit(views, seed, max_iter=1)))  # type: ignore[misc]
    edges, few = _fit(_views(seed, 1000), seed, max_iter=0).hypergraph_, (250, 1000)
    dense = [peak(lambda n=n: _laplacian(edges[:n], anchors.edge_scales(edges))) for n in few]  # type: ignore[misc]
    return Evidence(
        "log-log slope of the peak",
        slope(samples, peaks),
        high=1.1,
        control=slope(few, dense),
        control_name="the Laplacian as a matrix",
        curves=Curves("samples", samples, "bytes", {"fit": peaks}),
    )


@claim("empirical")
def noise_view_weighs_least(seed: Seed = 0, repeats: Count = 3) -> Evidence:
    """A view of pure noise gets less weight than any of three real ones of its width."""

    def ratios(signal: float) -> list[float]:
        fits = (_fit(_views(s, 600, (signal,)), s) for s in seeds(seed, repeats))
        return [model.view_weights_[-1] / model.view_weights_[:-1].min() for model in fits]

    return Evidence(
        "its weight / the next smallest",
        ratios(0),
        high=0.95,
        control=ratios(1.5),
        control_name="a fourth real view",
    )


if __name__ == "__main__":
    main(__file__)
