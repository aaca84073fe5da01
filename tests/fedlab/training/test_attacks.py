import itertools
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedlab
from fedlab.core.randomness import Stream
from fedlab.training.attacks import Attack
from tests.helpers import assemble, blobs, custom, module_of, saved, trained

RNG = Stream.of(0, clients=np.arange(2))


@given(
    st.sampled_from(["linf", "l2"]),
    st.floats(0.01, 2),
    st.integers(1, 5),
    st.booleans(),
    st.sampled_from([None, (0.0, 1.0)]),
)
def test_an_attack_stays_in_the_ball_and_the_box(norm, eps, steps, random_start, clip):
    x = RNG.child("x").uniform((5, 2, 3), torch.empty(0).double())
    original = x.clone()
    attack = Attack(eps, norm, steps, eps, random_start, clip)
    point = attack.perturb(x, lambda at, rng: rng.normal(at.shape[1:], at), RNG)
    distances = (point - x).flatten(2).norm(torch.inf if norm == "linf" else 2, dim=2)
    assert 0 < distances.max() <= eps + 1e-12
    assert clip is None or 0 <= point.min() <= point.max() <= 1
    assert torch.equal(x, original)


@pytest.mark.parametrize(("norm", "order"), [("linf", torch.inf), ("l2", 2)])
def test_the_start_is_uniform_in_the_ball_and_a_zero_gradient_stays_there(norm, order):
    x = torch.zeros(2, 2000, 3).double()
    point = Attack(0.5, norm, 2, 1, True, None).perturb(x, lambda at, _: torch.zeros_like(at), RNG)
    volumes = (point.norm(order, dim=2) / 0.5) ** 3
    assert stats.kstest(volumes.flatten(), "uniform").pvalue > 0.01
    assert point.mean((0, 1)).abs().max() < 0.02


@pytest.mark.parametrize("scale", [1, 1e4], ids=["plain", "so confident that softmax saturates"])
def test_robust_accuracy_of_logistic_regression_equals_brute_force(scale):
    arrays = blobs([40], classes=2)
    federation = trained("model=linear", "attack.eps=0.2", "train.lr=1", *saved(arrays), rounds=10)
    federation.strategy.model = {k: scale * w for k, w in federation.strategy.model.items()}
    module = module_of(federation, federation.strategy.model)
    x, y = torch.tensor(arrays["x_test"]).float(), torch.tensor(arrays["y_test"])
    corners = torch.tensor(list(itertools.product((-0.2, 0.2), repeat=6)))
    right = torch.stack([module((x + corner).clamp(0, 1)).argmax(1) == y for corner in corners])
    expected = float(right.all(0).double().mean())
    assert 0.1 < expected < 0.9
    assert federation.evaluate(10)[0]["robust_accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", 0.6)])
def test_robust_accuracy_agrees_with_foolbox(norm, eps):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from experiments.studies.outside_attack import foolbox_accuracy

    federation = trained(f"attack.eps={eps}", f"attack.norm={norm}", rounds=20)
    test, module = federation.data.splits["test"], module_of(federation, federation.strategy.model)
    theirs = foolbox_accuracy(module, test.x, test.y, norm, eps)
    metrics = federation.evaluate(20)[0]
    assert theirs < metrics["accuracy"] - 0.2
    assert metrics["robust_accuracy"] == pytest.approx(theirs, abs=0.02)


def test_the_scoring_attack_has_its_own_strength():
    config = assemble(
        "method=fal", "attack.kind=fgsm", "attack.norm=l2", "attack.eps=0.4"
    ).setup.config
    assert Attack.for_training(config) == Attack(0.4, "l2", 1, 0.4, False, (0, 1))
    assert Attack.for_scoring(config) == Attack(0.4, "l2", 20, 0.05, True, (0, 1))
    config = assemble("method=fal", "eval.attack.eps=0", "eval.attack.norm=l2").setup.config
    assert Attack.for_scoring(config) == Attack(0, "l2", 20, 0, True, (0, 1))


def test_restarts_only_lower_the_score():
    def robust(restarts):
        keys = ("attack.eps=0.15", "eval.attack.steps=1", f"eval.attack.restarts={restarts}")
        return trained(*keys, rounds=10).evaluate(10)[0]["robust_accuracy"]

    assert robust(10) < robust(1)


def test_clipping_follows_the_data():
    arrays = blobs([20])
    assert assemble(*saved(arrays)).setup.config.attack.clip == (0, 1)
    wide = saved(arrays | {"x": 255 * arrays["x"]})
    assert assemble(*wide).setup.config.attack.clip is None
    with pytest.raises(fedlab.InputError, match="would cut into the data"):
        assemble(*wide, "attack.clip=[0,1]")


def test_a_model_that_hides_its_gradient_is_not_taken_at_its_word(capsys):
    keys = (*saved(blobs([60])), "attack.eps=0.3", "rounds=5")
    assert "unattacked_samples" not in fedlab.run(*custom("Handwritten"), *keys).metrics
    assert "not robust" not in capsys.readouterr().err
    metrics = fedlab.run(*custom("Rounding"), *keys).metrics
    assert metrics["unattacked_samples"] > metrics["robust_accuracy"] == 0
    assert "count as not robust" in capsys.readouterr().err
