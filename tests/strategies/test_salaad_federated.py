"""Federated SALAAD, against FedAvg, a plain loop and the models that it saves."""

import numpy as np
import pytest
import torch

import fedlab
from centralized.salaad import load_model, model_bytes, shrink
from tests.helpers import assemble, gap, trained

pytestmark = pytest.mark.usefixtures("no_charts")
KEYS = ("data.max_train=300", "clients=3", "dtype=float64", "model.hidden=[40]")
OURS = "method=salaad_federated"


def test_without_a_pull_it_is_fedavg():
    ours, plain = (trained(*KEYS, *more, rounds=3) for more in ((OURS, "method.pull=0"), ()))
    assert gap(ours.strategy.model, plain.strategy.model) < 1e-12


def test_its_rounds_are_those_of_a_plain_loop_around_fedavg():
    ours, plain = assemble(*KEYS, OURS, "method.pull=0.5"), assemble(*KEYS)
    left, values, right = np.linalg.svd(
        plain.strategy.model["1.weight"].numpy(), full_matrices=False
    )
    low, sparse, dual = left[:, :6] * values[:6] @ right[:6], 0, 0  # 15% of a rank of 40
    for server_round in (1, 2, 3):
        assert ours.train(server_round)["bytes_down"] == plain.train(server_round)["bytes_down"]
        x = (plain.strategy.model["1.weight"].numpy() + 0.5 * (low + sparse - dual)) / 1.5
        plain.strategy.model["1.weight"] = torch.from_numpy(x)
        left, values, right = np.linalg.svd(x + dual - sparse, full_matrices=False)
        low = left[:, :6] * (values[:6] - values[6]) @ right[:6]
        rest = x + dual - low
        threshold = np.sort(abs(rest), None)[-129]  # 5% of 2,560 entries stay
        sparse = np.sign(rest) * np.maximum(abs(rest) - threshold, 0)
        dual = rest - sparse
    assert gap(ours.strategy.model, plain.strategy.model) < 1e-10
    assert ours.strategy.state["sparse/1"].count_nonzero() == 128


def test_each_budgets_model_fits_and_has_the_reported_score():
    result = fedlab.run(*KEYS, OURS, "rounds=8", "method.budgets=[0.01,0.25,0.3]", quiet=True)
    federation = assemble(*KEYS)
    dense, test = federation.setup.architectures[0].copy_module(), federation.data.splits["test"]
    whole = load_model(dense, result.folder / "salaad.safetensors")
    for budget in (0.25, 0.3):
        small = shrink(whole, budget, kappa=0)
        assert model_bytes(small) <= budget * model_bytes(dense)
        accuracy = (small(test.x).argmax(1) == test.y).double().mean().item()
        assert result.metrics[f"accuracy_at_{budget}"] == pytest.approx(accuracy)
    assert result.metrics["accuracy_at_0.25"] != result.metrics["accuracy"]
    assert "no model for the budget 0.01" in str(result.summary["notes"])


def test_by_default_it_scores_the_sizes_that_the_model_can_be_cut_to():
    result = fedlab.run(*KEYS, OURS, "rounds=8", quiet=True)
    assert "accuracy_at_0.3" in result.metrics
    assert "accuracy_at_0.1" not in result.metrics  # the last layer alone is larger
    assert "budget" not in str(result.summary["notes"])


def test_under_secure_sums_it_saves_the_models_and_scores_none():
    result = fedlab.run(*KEYS, OURS, "rounds=1", "aggregator=secure", quiet=True)
    assert (result.folder / "salaad.safetensors").exists()
    assert not [name for name in result.metrics if "_at_" in name]


@pytest.mark.parametrize(
    ("key", "message"), [("model=linear", "no nn.Linear"), ("method.modules=x", "none of")]
)
def test_a_model_without_such_layers_is_refused(key, message):
    with pytest.raises(fedlab.InputError, match=message):
        assemble(OURS, key)
