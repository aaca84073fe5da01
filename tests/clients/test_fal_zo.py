import pytest
import torch

import fedlab
from fedlab.stacking.chain import ChainNetwork
from tests.helpers import assemble, blobs, custom, gap, saved, trained

ESTIMATORS = [f"method.attack_estimator={name}" for name in ("activations", "jacobian", "random")]


@pytest.fixture
def backward_calls(monkeypatch):
    calls = []
    run_backward = torch.autograd._engine_run_backward

    def counted(*args, **kwargs):
        calls.append(1)
        return run_backward(*args, **kwargs)

    monkeypatch.setattr(torch.autograd, "_engine_run_backward", counted)
    return calls


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("model", [["model=mlp"], ["model=cnn"], custom("Handwritten")])
@pytest.mark.parametrize("engine", ["local", "messages"])
def test_no_backward_pass_from_set_up_to_the_last_round(backward_calls, estimator, model, engine):
    keys = (*model, *saved(blobs([9, 20])), f"engine={engine}")
    trained("method=fal_zo", estimator, "method.directions=4", *keys, rounds=2)
    assert not backward_calls
    trained("method=fal", *keys, rounds=1)
    assert backward_calls


def test_it_trains_a_model_that_has_no_input_gradient(backward_calls):
    keys = ("method=fal_zo", *custom("Thresholded"), *saved(blobs([60, 60])), "rounds=15")
    with pytest.raises(fedlab.InputError, match=r"eval\.attack=null"):
        fedlab.run(*keys)
    history = fedlab.run(*keys, "eval.attack=null").history
    assert history[-1]["loss"] < 0.8 * history[0]["loss"]
    assert not backward_calls


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_query_count_is_the_number_of_samples_passed_forward(estimator, monkeypatch):
    passed = []
    for name in ("forward", "forward_variants"):
        original = getattr(ChainNetwork, name)

        def counted(*args, original=original):
            result = original(*args)
            passed.append(getattr(result, "logits", result).shape[:-1].numel())
            return result

        monkeypatch.setattr(ChainNetwork, name, counted)
    federation = assemble("method=fal_zo", estimator, *saved(blobs([21, 21])))  # no padding
    first, second = federation.train(1), federation.train(2)
    assert first["queries"] == second["queries"] == sum(passed) / 2
    assert second["total_queries"] == sum(passed)


def test_with_many_directions_a_round_approaches_first_order():
    papers = ("method=fal_zo", "method.perturb=weights", "method.attack_estimator=jacobian")
    keys = (*saved(blobs([30, 11])), "model=linear", "dtype=float64")
    first_order = trained("method=fal", *keys, rounds=1).strategy.model
    unattacked = trained("method=fedavg", *keys, rounds=1).strategy.model
    ours = trained(*papers, "method.directions=100000", *keys, rounds=1).strategy.model
    assert gap(ours, first_order) < 0.1 * gap(unattacked, first_order)


@pytest.mark.parametrize("model", ["model=mlp", "model=cnn"])
def test_perturbed_activations_reach_the_true_step_and_far_sooner_than_perturbed_weights(model):
    keys = (*saved(blobs([30, 11], shape=(1, 6, 6))), model, "model.dropout=0.2", "attack.eps=0")
    keys += (
        "dtype=float64",
        "train.batch_size=null",
        "method.radius=1e-6",
        *["model.channels=[2]"] * ("cnn" in model),
    )
    exact = trained(*(k for k in keys if "radius" not in k), "method=fal", rounds=1).strategy.model
    start = assemble(*keys, "method=fal_zo").strategy.model

    def error(*more):
        ours = trained(*keys, "method=fal_zo", *more, rounds=1).strategy.model
        norms = (sum(float((w[n] - exact[n]).square().sum()) for n in w) for w in (ours, start))
        return next(norms) / next(norms)

    assert error("method.directions=1000") < 1e-9
    assert (
        error("method.directions=50") < error("method.directions=50", "method.perturb=weights") / 8
    )


def test_the_attack_through_activations_is_the_first_order_one_on_a_network():
    keys = (*saved(blobs([30, 11])), "model=mlp", "model.hidden=[6,5]", "dtype=float64")
    first_order, zeroth = (
        assemble(*keys, "train.batch_size=null", *more.split()).train(1)["train_loss"]
        for more in ("method=fal", "method=fal_zo method.radius=1e-7")
    )
    assert zeroth == pytest.approx(first_order, abs=1e-9)


def test_queries_leave_batch_statistics_alone():
    keys = (*custom("batch_norm"), *saved(blobs([32])), "method.directions=3")
    assert trained("method=fal_zo", *keys, rounds=1).strategy.model["2.num_batches_tracked"] == 2
