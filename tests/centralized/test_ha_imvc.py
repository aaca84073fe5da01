import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import normalized_mutual_info_score

from centralized.ha_imvc import HAIMVC, anchors, clustering_accuracy, make_missing
from centralized.ha_imvc.objective import onto_simplex
from centralized.ha_imvc.views import read_views
from fedlab import InputError

CLASSES = np.arange(400) % 4


def gaussians(seed=0, widths=(8, 5, 3)):
    rng = np.random.default_rng(seed)
    return [
        2 * rng.standard_normal((4, d))[CLASSES] + rng.standard_normal((400, d)) for d in widths
    ]


WHOLE = gaussians()
VIEWS = make_missing(WHOLE, 0.4, random_state=0)


@pytest.fixture(scope="module")
def model():
    return HAIMVC(4, random_state=0).fit([x[:300] for x in VIEWS])


def test_it_finds_planted_clusters_and_assigns_new_samples_to_them(model):
    labels = model.predict(VIEWS)
    assert labels[:300].tolist() == model.labels_.tolist()
    assert clustering_accuracy(CLASSES, labels) > 0.9
    assert model.predict([x[350:351] for x in VIEWS]) == labels[350]
    only_first = [WHOLE[0][300:], *(np.full_like(x[300:], np.nan) for x in WHOLE[1:])]
    assert np.mean(model.predict(only_first) == labels[300:]) > 0.9


def test_the_embedding_is_the_dense_laplacians_lowest_eigenvectors(model):
    edges = model.hypergraph_.toarray()
    assert np.allclose(edges.sum(1), 1)
    assert (edges > 0).sum(1).max() == 5
    edges = edges[:, edges.any(0)]
    lowest = np.linalg.eigh(np.eye(300) - edges / edges.sum(0) @ edges.T)[1][:, :4]
    assert linalg.subspace_angles(lowest, model.hypergraph_ @ model.projection_).max() < 1e-7


def test_sample_weights_follow_completeness(model):
    seen = np.mean([~np.isnan(x[:300, 0]) for x in VIEWS], 0)
    np.testing.assert_allclose(model.sample_weights_, seen / seen.mean())
    assert model.view_weights_.sum() == pytest.approx(1)


def test_a_view_of_noise_weighs_least_unless_the_weights_are_fixed():
    views = [*gaussians(widths=(8, 8)), np.random.default_rng(1).standard_normal((400, 8))]
    adaptive, fixed = (
        HAIMVC(4, n_anchors=8, max_iter=2, adaptive_views=on, random_state=0).fit(views)
        for on in (True, False)
    )
    assert adaptive.view_weights_[2] < 0.9 * adaptive.view_weights_[:2].min()
    np.testing.assert_allclose(fixed.view_weights_, 1 / 3)


def test_the_steps_reach_the_minimum_of_the_objective_as_written_out():
    arrays = [x[:14] for x in VIEWS]
    fitted = HAIMVC(
        2, n_anchors=4, n_neighbors=2, lambda_graph=0.7, max_iter=1, random_state=0
    ).fit(arrays)
    views = read_views(arrays, None).standardise(fitted.means_, fitted.factors_)
    problem, edges, start = fitted._objective(views), fitted.hypergraph_, fitted.first_anchors_
    h = edges.toarray()
    laplacian = np.eye(14) - h / np.maximum(h.sum(0), 1e-300) @ h.T

    def objective(z, own):
        total = 0.7 * np.trace(z.T @ laplacian @ z) + 0.01 * np.sum(z**2)
        for (rows, x), u, u0, a in zip(views, own, start, fitted.view_weights_):
            errors = np.sum((x - z[rows] @ u) ** 2, 1)
            total += a * (fitted.sample_weights_[rows] @ errors + np.sum((u - u0) ** 2))
        return total

    even = np.full((14, 4), 0.25)
    codes = problem.better_codes(even, edges, steps=600)
    assert problem.value(codes, edges, start) == pytest.approx(objective(codes, problem.anchors))
    best = optimize.minimize(
        lambda z: objective(z.reshape(14, 4), problem.anchors),
        even.ravel(),
        bounds=[(0, 1)] * 56,
        constraints=optimize.LinearConstraint(np.kron(np.eye(14), np.ones(4)), 1, 1),
        tol=1e-12,
    )
    np.testing.assert_allclose(codes.ravel(), best.x, atol=1e-4)
    own, rng = problem.best_anchors(codes, start), np.random.default_rng(0)
    nudged = ([u + 1e-3 * rng.standard_normal(u.shape) for u in own] for _ in range(30))
    assert objective(codes, own) < min(objective(codes, each) for each in nudged)


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=8))
def test_the_projection_meets_the_conditions_of_optimality(point):
    point = np.array(point)
    (found,) = onto_simplex(point[None])
    assert found.sum() == pytest.approx(1)
    assert found.min() >= 0
    assert ((np.eye(len(point)) - found) @ (point - found)).max() < 1e-9


def test_the_size_of_a_block_changes_nothing(model, monkeypatch):
    monkeypatch.setattr("centralized.ha_imvc.objective.BLOCK", 37)
    other = clone(model).fit([x[:300] for x in VIEWS])
    np.testing.assert_allclose(other.objective_, model.objective_)


def test_units_constant_columns_and_frames_change_nothing_and_inputs_stay_as_they_are(model):
    given_views = [np.column_stack([1000 * x[:300] + 5, 0 * x[:300, 0] + 0.1]) for x in VIEWS]
    copies = [x.copy() for x in given_views]
    labels = clone(model).fit_predict([pd.DataFrame(given_views[0]), *given_views[1:]])
    assert clustering_accuracy(labels, model.labels_) == 1
    for now, before in zip(given_views, copies):
        np.testing.assert_array_equal(now, before)


def test_repeated_samples_tie_and_leave_hyperedges_empty():
    views = [np.repeat(np.eye(3), 20, 0)] * 2
    assert (
        clustering_accuracy(np.arange(60) // 20, HAIMVC(3, random_state=0).fit_predict(views)) == 1
    )
    tied = anchors.nearest_codes(read_views([np.zeros((2, 1))], None), [np.ones((4, 1))], 2)
    assert tied.sum(1).tolist() == [1, 1]


def test_it_saves_and_loads(model):
    model.save("model.safetensors")
    loaded = HAIMVC.load("model.safetensors")
    np.testing.assert_array_equal(loaded.transform(VIEWS), model.transform(VIEWS))
    assert (loaded.hypergraph_ != model.hypergraph_).nnz == 0
    assert loaded.get_params() == model.get_params()


def with_cell(value, row=0, columns=0):
    views = [x.copy() for x in WHOLE]
    views[1][row, columns] = value
    return views


UNPAIRED = [
    np.where((np.arange(400) % 2 == v)[:, None], x, np.nan) for v, x in enumerate(WHOLE[:2])
]


@pytest.mark.parametrize(
    ("views", "options", "message"),
    [
        (WHOLE[0], {}, "a list with an array for each view"),
        ([WHOLE[0], WHOLE[1][:9]], {}, "400, 9 rows"),
        ([WHOLE[0][:, 0]], {}, "samples by columns"),
        ([np.full((9, 2), "a")], {}, "real numbers"),
        (with_cell(np.nan, 7, 2), {}, "View 1 has nan in row 7, column 2"),
        (with_cell(np.inf), {}, "has inf"),
        (with_cell(np.nan, 3, slice(None))[1:2], {}, "no view at all: 3"),
        (with_cell(0.3, slice(None), slice(None)), {}, "view 1 is constant"),
        (UNPAIRED, {}, "cannot be matched"),
        ([x[:4] for x in WHOLE], {}, "4 samples are too few"),
        ([np.repeat(np.eye(2), 20, 0)], {}, "Too few samples differ"),
        (WHOLE, {"n_anchors": 3}, "at least n_clusters"),
        (WHOLE, {"lambda_graph": -1}, "Bad value for lambda_graph"),
    ],
)
def test_bad_input_is_named(views, options, message):
    with pytest.raises(InputError, match=message):
        HAIMVC(4, **options).fit(views)


def test_new_views_must_fit(model):
    with pytest.raises(InputError, match="8, 5, 3 columns"):
        model.predict(VIEWS[::-1])
    with pytest.raises(InputError, match="mask should"):
        model.predict(VIEWS, mask=np.ones((3, 400)))


@given(st.floats(0, 1), st.integers(2, 6), st.sampled_from(["cells", "samples"]))
def test_a_rate_is_met_exactly_and_every_sample_keeps_a_view(share, count, unit):
    rate = share * (1 - 1 / count if unit == "cells" else 1)
    views = make_missing([np.ones((50, 2))] * count, rate, of=unit, random_state=0)
    gaps = np.array([np.isnan(x).all(1) for x in views])
    assert not gaps.all(0).any()
    counted = gaps if unit == "cells" else gaps.any(0)
    assert counted.sum() == round(rate * counted.size)


def test_a_rate_that_leaves_no_view_is_refused():
    with pytest.raises(InputError, match=r"above 0\.6667"):
        make_missing(WHOLE, 0.7)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=20))
def test_accuracy_is_that_of_the_best_pairing(pairs):
    classes, clusters = np.array(pairs).T
    best = max(np.mean(np.array(p)[clusters] == classes) for p in itertools.permutations(range(4)))
    assert clustering_accuracy(classes.astype(str), clusters) == pytest.approx(best)


def test_data_frames_must_keep_their_columns_and_share_their_index():
    frames = [pd.DataFrame(x[:100]) for x in WHOLE]
    embedding = (fitted := HAIMVC(4, max_iter=1)).fit_transform(frames)
    fitted.save("model.safetensors")
    np.testing.assert_allclose(fitted.transform(frames), embedding, atol=1e-9)
    with pytest.raises(InputError, match="columns of view 0"):
        HAIMVC.load("model.safetensors").predict([frames[0].iloc[:, ::-1], *frames[1:]])
    with pytest.raises(InputError, match="Views 0 and 1 differ in their index"):
        fitted.fit([frames[0][::-1], *frames[1:]])


def test_the_hypergraph_raises_the_accuracy_on_digits_with_most_views_missing():
    images, classes = load_digits().images[:900], load_digits().target[:900]
    parts = images[:, :4], images[:, 4:], images[:, :, :4], images[:, :, 4:], images
    views = make_missing([each.reshape(900, -1) for each in parts], 0.7, random_state=0)
    ours, without = (
        HAIMVC(10, max_iter=4, random_state=0, **more).fit_predict(views)
        for more in ({}, {"lambda_graph": 0})
    )
    scores = [normalized_mutual_info_score(classes, each) for each in (ours, without)]
    assert scores[0] > scores[1] + 0.03
