from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from fedlab.core.payload import Replies
from tests.helpers import assemble, blobs, custom, gap, saved, trained

pytestmark = pytest.mark.usefixtures("no_charts")
SEEDED = ("privacy=dp", "privacy.seeded=true", "dtype=float64")


def public(arrays):
    Path("schema.yaml").write_text("classes: [0, 1, 2]")
    return [*saved(arrays), "data.schema=schema.yaml"]


def test_a_zero_update_stays_zero_a_long_one_is_clipped_and_a_counter_is_kept():
    run = assemble(*SEEDED, "privacy.noise=0", "clients=2")
    current = {"1.bias": torch.zeros(2).double(), "counter": torch.tensor(5)}
    arrays = {"1.bias": torch.tensor([[0.0, 0], [3, 4]]).double(), "counter": torch.tensor([9, 9])}
    for clients, expected in (([0], [0, 0]), ([1], [0.6, 0.8]), ([0, 1], [0.6, 0.8])):
        replies = Replies(np.arange(2), arrays).only(torch.from_numpy(np.isin([0, 1], clients)))
        new = run.strategy.average([replies], current)
        assert (2 * new["1.bias"]).tolist() == pytest.approx(expected)  # over both, whoever came
        assert (new["counter"].dtype, int(new["counter"])) == (torch.int64, 5)


def test_the_noise_is_gaussian_with_the_stated_scale_even_in_an_empty_round():
    keys = ("privacy.noise=2", "privacy.clip=0.5", "fraction=0.0001", "clients=20")
    run, steps = assemble(*SEEDED, *keys), []
    for server_round in (1, 2, 3):
        before = run.strategy.model["1.weight"]
        assert run.train(server_round)["bytes_up"] == 0
        steps.append((run.strategy.model["1.weight"] - before).flatten().numpy())
    assert stats.kstest(np.concatenate(steps), "norm", (0, 2 * 0.5 / 0.002)).pvalue > 0.01
    assert abs(np.corrcoef(steps)[np.triu_indices(3, 1)]).max() < 0.06


def test_statistics_that_are_frozen_get_no_noise():
    run = assemble(*SEEDED, *custom("frozen_batch_norm"), *public(blobs([9, 9])))
    before = dict(run.strategy.model)
    run.train(1)
    changed = {name for name, w in run.strategy.model.items() if not torch.equal(w, before[name])}
    assert {name for name in changed if "running" in name} == {"3.running_mean", "3.running_var"}


@pytest.mark.parametrize("small_population", [20, 19])
def test_sampling_is_poisson(small_population, monkeypatch):
    monkeypatch.setattr("fedlab.pieces.privacy._SMALL_POPULATION", small_population)
    privacy = assemble(*SEEDED, "fraction=0.3", "clients=20").privacy
    cohorts = [privacy.sample(server_round) for server_round in range(4000)]
    sizes = [len(each) for each in cohorts]
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((6, 20 * 0.3 * 0.7), rel=0.07)
    chosen = np.array([np.isin(np.arange(20), each) for each in cohorts], float)
    assert np.abs(chosen.T @ chosen / 4000 - (0.09 + 0.21 * np.eye(20))).max() < 0.025


def test_epsilon_is_just_above_the_exact_one_of_the_gaussian_mechanism():
    mu = 10**0.5 / 3  # ten rounds of everyone at noise 3

    def delta(epsilon):  # Balle and Wang, 2018
        tail = stats.norm.cdf
        return tail(mu / 2 - epsilon / mu) - np.exp(epsilon) * tail(-mu / 2 - epsilon / mu)

    exact = optimize.brentq(lambda epsilon: delta(epsilon) - 1e-5, 0, 50)
    whole, sampled = (
        assemble(*SEEDED, "privacy.noise=3", f"fraction={q}").privacy.metrics(10)["epsilon"]
        for q in (1, 0.1)
    )
    assert exact < whole < 1.1 * exact
    assert sampled < 0.15 * whole


def test_the_noise_is_fresh_in_every_run():
    keys = ("privacy=dp", "fraction=0.5", "data.max_train=100")
    assert gap(*(trained(*keys, rounds=1).strategy.model for _ in range(2))) > 0.01


def test_variances_stay_positive_and_frozen_weights_get_no_noise():
    data = public(blobs([10] * 4))
    run = trained(*SEEDED, *data, *custom("batch_norm"), "privacy.noise=50", rounds=2)
    assert run.strategy.model["2.running_var"].min() > 0
    run = trained(*SEEDED, *data, *custom("half_frozen"), rounds=1)
    start = run.setup.architectures[0]
    before = start.module.state_dict()
    changed = {n for n, w in run.strategy.saved_model().items() if not torch.equal(w, before[n])}
    assert changed == set(start.trainable) != set(before)
