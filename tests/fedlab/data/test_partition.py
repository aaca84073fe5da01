import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedlab import InputError
from fedlab.data import dealing
from fedlab.data.federated import count_classes

LABELS = np.arange(60_000) % 10
seeds = st.integers(0, 10**6).map(np.random.default_rng)


@given(st.integers(1, 200), st.integers(1, 20), seeds)
def test_iid_sizes_differ_by_at_most_one(samples, clients, rng):
    assert np.ptp(np.bincount(dealing.iid(samples, clients, rng), minlength=clients)) <= 1


@given(st.integers(1, 30), st.floats(1e-3, 100), st.integers(1, 8), seeds)
def test_dirichlet_deals_every_sample_or_says_why_not(clients, alpha, min_size, rng):
    labels = rng.integers(5, size=300)
    try:
        owners, moved = dealing.dirichlet(labels, clients, alpha, min_size, rng)
    except InputError:
        assert clients * min_size > 0.05 * 300  # else topping up would have been allowed
        return
    assert np.bincount(owners, minlength=clients).min() >= min_size
    assert moved <= 0.05 * 300


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_dirichlet_shares_have_the_variance_of_their_law(alpha):
    labels = np.arange(200_000) % 200
    owners, _ = dealing.dirichlet(labels, 10, alpha, 1, np.random.default_rng(0))
    shares = count_classes(labels, owners, 200, 10) / 1000
    assert shares.var() == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.15)


def test_an_impossible_dirichlet_split_ends_with_its_cause():
    with pytest.raises(InputError, match=r"alpha=0\.1 .* 1000 clients .*min_size=40"):
        dealing.dirichlet(LABELS, 1000, 0.1, 40, np.random.default_rng(0))


def test_a_nearly_possible_dirichlet_split_is_topped_up():
    owners, moved = dealing.dirichlet(LABELS, 1000, 0.1, 2, np.random.default_rng(0))
    assert np.bincount(owners, minlength=1000).min() == 2
    assert 0 < moved < 600


@given(st.integers(1, 25), st.integers(1, 6), seeds)
def test_each_client_gets_exactly_its_number_of_classes(clients, per_client, rng):
    labels = np.arange(300) % 6
    owners = dealing.by_classes(labels, clients, per_client, rng)
    counts = count_classes(labels[owners >= 0], owners[owners >= 0], 6, clients)
    assert ((counts > 0).sum(0) == per_client).all()
    assert np.ptp((counts > 0).sum(1)) <= 1
    assert all(np.ptp(row[row > 0]) <= 1 and row.sum() == 50 for row in counts if row.any())


@pytest.mark.parametrize(
    ("clients", "per_client", "message"),
    [(2, 11, "more than the 10 classes"), (30, 2, "cannot give")],
)
def test_an_impossible_class_split_is_refused(clients, per_client, message):
    with pytest.raises(InputError, match=message):
        dealing.by_classes(LABELS[:50], clients, per_client, np.random.default_rng(0))


@given(seeds)
def test_held_out_samples_follow_the_training_counts(rng):
    train = rng.integers(4, size=(3, 5)) * [[1], [1], [0]] + [
        [1, 0, 0, 0, 0],
        [0, 1, 0, 0, 0],
        [0] * 5,
    ]
    labels = rng.integers(3, size=90)
    test = count_classes(labels, dealing.following(labels, train, rng), 3, 5)
    shares = np.vstack([train[:2], train.sum(0)])  # nobody trains on the last class
    exact = shares / shares.sum(1, keepdims=True) * test.sum(1, keepdims=True)
    assert test.sum() == 90
    assert np.abs(test - exact).max() < 1
