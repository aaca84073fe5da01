import numpy as np
import pytest
import torch

from clients import fal_zo_estimators
from fedlab.core.randomness import Stream
from fedlab.method.client import backpropagate
from fedlab.stacking.choose import choose_network
from fedlab.training.attacks import white_box
from fedlab.training.cohort import Cohort
from tests.helpers import assemble, blobs, gap, saved


def identical_clients(count, *keys):
    """Clients with the same samples and weights, but randomness of their own."""
    one = blobs([10])
    arrays = one | {
        "x": np.tile(one["x"], (count, 1)),
        "y": np.tile(one["y"], count),
        "client": np.repeat(np.arange(count), 10),
    }
    federation = assemble("model=linear", "dtype=float64", *keys, *saved(arrays))
    network = choose_network(federation.setup.architectures[0])
    cohort = Cohort(np.arange(count), 1, 0, federation.data, network)
    (batch,) = cohort.batches("train")
    return federation, batch.view_of(cohort.copies(federation.strategy.model), training=True), batch


def flat(gradients, model):
    parts = [gradients[k].add_to(torch.zeros_like(w)).flatten(1) for k, w in model.weights.items()]
    return torch.cat(parts, 1)


@pytest.mark.parametrize("directions", [1, 10])
def test_the_estimate_is_unbiased_with_variance_d_minus_one_over_q(directions):
    federation, model, batch = identical_clients(4000)
    true = flat(backpropagate(federation.client.loss)(model, batch)[1], model)[0]
    errors = (
        flat(fal_zo_estimators.weight_gradient(model, batch, directions, 1e-4)[0], model) - true
    )
    expected = (len(true) - 1) / directions * true.square().sum()
    assert errors.square().sum(1).mean() == pytest.approx(float(expected), rel=0.08)
    assert errors.mean(0).square().sum() < 3 * expected / 4000


def test_blocks_do_not_change_the_estimate(monkeypatch):
    _, model, batch = identical_clients(3)
    whole = flat(fal_zo_estimators.weight_gradient(model, batch, 7, 1e-3)[0], model)
    monkeypatch.setattr(fal_zo_estimators, "_BLOCK", 70)  # three directions of 21 numbers at a time
    assert torch.allclose(
        flat(fal_zo_estimators.weight_gradient(model, batch, 7, 1e-3)[0], model), whole
    )


def test_the_jacobian_attack_is_exact_for_a_linear_model(monkeypatch):
    monkeypatch.setattr(fal_zo_estimators, "_BLOCK", 24)
    _, model, batch = identical_clients(2)
    point, rng = batch.x + 0.3, Stream.of(0)
    estimate = fal_zo_estimators.jacobian_ascent(model, batch, 1e-3)(point, rng)
    assert torch.allclose(estimate, white_box(model, batch.y)(point, rng), atol=1e-10)


def test_the_random_attack_points_along_the_gradient_of_a_network():
    _, model, batch = identical_clients(2, "model=mlp")
    estimate = fal_zo_estimators.random_ascent(model, batch.y, 2000, 1e-6)(batch.x, batch.rng)
    true = white_box(model, batch.y)(batch.x, batch.rng)
    assert torch.cosine_similarity(estimate, true, dim=-1).min() > 0.98


def convolutional(directions):
    arrays = blobs([10], shape=(1, 8, 8))
    keys = ("model=cnn", "model.channels=[2]", "dtype=float64", *saved(arrays))
    federation = assemble(*keys)
    network = choose_network(federation.setup.architectures[0])
    cohort = Cohort(np.arange(1), 1, 0, federation.data, network)
    (batch,) = cohort.batches("train")
    model = batch.view_of(cohort.copies(federation.strategy.model), training=True)
    loss = federation.client.loss
    layers = fal_zo_estimators.dense_layers(loss, model, batch)[1]
    found = fal_zo_estimators.weight_gradient(model, batch, directions, 1e-6, layers)[0]
    found = {name: each.dense(model.weights[name]) for name, each in found.items()}
    return found, backpropagate(loss).dense(model, batch)[1]


def test_with_every_axis_a_convolutional_model_gets_its_true_gradient():
    assert gap(*convolutional(10_000)) < 1e-7


def test_a_convolution_steps_along_a_few_axes_by_the_root_of_the_usual_factor():
    found, true = convolutional(3)
    spatial = [name for name in true if name.split(".")[0] == next(iter(true)).split(".")[0]]
    estimate, exact = (torch.cat([each[n].flatten() for n in spatial]) for each in (found, true))
    chosen = estimate != 0
    assert 0 < chosen.sum() <= 3
    assert torch.allclose(estimate[chosen], exact[chosen] * (len(exact) / 3) ** 0.5, atol=1e-7)


@pytest.mark.parametrize("method", ["fal", "fal_moreau", "fal_zo"])
def test_the_radius_grows_over_the_warmup(method):
    keys = (f"method={method}", "model=linear", "dtype=float64", *saved(blobs([12, 9])))
    ramped = assemble(*keys, "attack.eps=0.2", "attack.warmup=2")
    for server_round, radius in enumerate((0, 0.1, 0.2, 0.2), 1):
        fixed = assemble(*keys, f"attack.eps={radius}")
        fixed.restore({name: value.clone() for name, value in ramped.snapshot().items()})
        ramped.train(server_round), fixed.train(server_round)
        assert gap(ramped.strategy.model, fixed.strategy.model) < 1e-12
