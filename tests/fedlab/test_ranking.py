import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from fedlab.core import ranking
from fedlab.core.intervals import proportion, proportion_gap


@given(st.integers(0, 1000), st.integers(4, 30))
def test_resampled_areas_and_rates_are_scikit_learns_with_ties(seed, count):
    labels, scores = np.arange(count) % 2, np.random.default_rng(seed).integers(5, size=count)
    weights = ranking.resamples(labels, seed=seed)[:2]
    areas = ranking.auroc(scores, labels, weights)
    rates = ranking.true_positive_rate(scores, labels, weights, 0.3)
    for own, area, rate in zip(weights, areas, rates):
        false, true, _ = roc_curve(labels, scores, sample_weight=own, drop_intermediate=False)
        assert area == pytest.approx(roc_auc_score(labels, scores, sample_weight=own))
        assert rate == pytest.approx(true[false <= 0.3 + 1e-12].max())


def test_groups_are_drawn_whole():
    weights = ranking.resamples(np.arange(12) % 2, np.arange(12) // 4).reshape(-1, 3, 4)
    assert not np.ptp(weights, axis=2).any()
    assert weights.std(0).min() > 0.5
    labels = np.arange(12) % 2  # whose share must vary, or one constant answer would have no doubt
    assert np.ptp(ranking.resamples(labels, np.arange(12)) @ labels) > 4


def test_proportions_have_newcombes_published_intervals():
    assert proportion([False] * 20) == pytest.approx((0, 0, 0.1611), abs=1e-4)
    found = proportion_gap(*np.repeat([[1, 1, 0], [1, 0, 1]], [36, 12, 2], 1))
    assert found == pytest.approx((0.2, 0.0569, 0.3404), abs=1e-4)
    assert proportion_gap(np.arange(200) < 112, np.arange(200) < 100)[1] > 0.02
