"""What every method must do."""

import numpy as np
import pytest
import torch

import fedlab
from fedlab.config import catalog
from tests.helpers import (
    ASYNCHRONOUS,
    ATTACK_VARIANTS,
    BASELINES,
    LORA_METHODS,
    METHODS,
    OTHER_METHODS,
    SINGLE_NODE,
    VARIANTS,
    assemble,
    blobs,
    cases,
    contents,
    custom,
    gap,
    rows_of,
    saved,
    trained,
)

pytestmark = pytest.mark.usefixtures("no_charts")
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
ALL = METHODS | VARIANTS | BASELINES | ASYNCHRONOUS | OTHER_METHODS
PRETRAINED = (*LORA_METHODS, "truthrl_federated")  # which tests/fine_tuning has
UNEQUAL = (23, 3, 9, 40, 1, 16, 17, 8, 30, 5, 12, 33)


def test_the_list_here_is_complete():
    listed = {keys[0].removeprefix("method=") for keys in ALL.values()}
    assert listed == set(catalog.names("method")) - {"custom", *SINGLE_NODE, *PRETRAINED}


@pytest.mark.parametrize("method", cases(ALL, *ATTACK_VARIANTS))
def test_keeps_the_contracts_that_we_ship(method):
    data = [] if method in OTHER_METHODS.values() else saved(blobs(UNEQUAL, shape=(1, 4, 4)))
    assert set(fedlab.check(*method, *data).values()) == {None}


@pytest.mark.parametrize(
    "name",
    sorted(set(catalog.names("method")) - {*OTHER_METHODS, *SINGLE_NODE, *PRETRAINED, "custom"}),
)
def test_learns_digits_with_no_other_key(name):
    federation = assemble(f"method={name}")
    for server_round in range(1, 1 + 2 * federation.setup.config.rounds // 3):
        federation.train(server_round)
    assert federation.evaluate(20)[0]["accuracy"] > 0.6


def assert_engines_agree(*keys):
    keys = ("dtype=float64", "fraction=0.7", "train.batch_size=8", *keys)
    batched, messages = assemble(*keys), assemble(*keys, "engine=messages")
    start = {name: value.clone() for name, value in batched.snapshot().items() if value.numel()}
    for server_round in range(1, 6):
        ours, theirs = batched.train(server_round), messages.train(server_round)
        assert ours == pytest.approx(theirs, abs=1e-8)  # the byte counts too
        assert "failed_clients" not in ours
    assert gap(batched.snapshot(), messages.snapshot()) < 1e-8
    assert gap({name: batched.snapshot()[name] for name in start}, start) > 1e-3
    assert batched.evaluate(5)[0] == pytest.approx(messages.evaluate(5)[0], abs=1e-8)
    return batched


@every_method
@pytest.mark.parametrize(
    "model", cases(["FunctionalDropout", "fancy_sequential"], "fancy_sequential")
)
def test_agreement_holds_for_stacked_user_models_with_dropout(method, model):
    batched = assert_engines_agree(*method, *custom(model), *saved(blobs(UNEQUAL)))
    assert batched.engine.paths[0].startswith("batched")


@pytest.mark.parametrize("method", OTHER_METHODS.values(), ids=OTHER_METHODS)
class TestMethodsThatNeedEveryClient:
    def test_resuming_changes_no_bit(self, method):
        fedlab.run(*method, "rounds=6", "eval.every=1", "out=straight")
        fedlab.run(*method, "rounds=2", "eval.every=1", "out=resumed")
        fedlab.resume("resumed", "rounds=6", "workers=3")
        assert rows_of("resumed") == rows_of("straight")
        for pattern in ("model.*", "router.*", "client-*", "expert-*", "domains.json"):
            assert contents("resumed", pattern) == contents("straight", pattern)

    def test_partial_participation_is_refused(self, method):
        with pytest.raises(fedlab.InputError, match="needs every client"):
            assemble(*method, "fraction=0.5")

    def test_a_missing_client_stops_the_run(self, method, monkeypatch):
        federation = trained(*method, rounds=2)
        train = federation.client.train

        def failing(cohort, received, state):
            assert 1 not in cohort.clients, "gone"
            return train(cohort, received, state)

        monkeypatch.setattr(federation.client, "train", failing)
        with pytest.raises(fedlab.RunError, match="gone"):
            federation.train(3)


@pytest.mark.parametrize("model", [["model=linear"], custom("LogisticWithASpare")])
def test_agreement_holds_for_the_accurate_moreau_solver_on_logistic_models(model):
    keys = ("method=fal_moreau", "method.solver=accurate", "method.inner_steps=4")
    assert_engines_agree(*keys, *model, *saved(blobs(UNEQUAL, classes=2)))


def test_agreement_holds_for_rfl_with_its_defaults_on_digits():
    assert_engines_agree("method=rfl", "partition=dirichlet", "data.max_train=400")


@pytest.mark.parametrize("optimizer", ["train.momentum=0.9", "train.optimizer=adam"])
@pytest.mark.parametrize("method", ["fedavg", "local"])
def test_agreement_holds_for_optimizers_with_state(method, optimizer):
    keys = ("train.lr=0.01", "train.weight_decay=0.01", "train.epochs=2", "model=mlp")
    assert_engines_agree(f"method={method}", optimizer, *keys, *saved(blobs(UNEQUAL)))


@every_method
def test_two_of_twenty_clients_per_round(method):
    data = saved(blobs([6] * 20))
    federation = trained(*method, *data, "fraction=0.1", rounds=3)
    assert all(len(federation.strategy.sample(r)) == 2 for r in (1, 2, 3))
    metrics, accuracies = federation.evaluate(3)
    scored = [accuracy is not None for accuracy in accuracies]
    assert scored == (federation.data.splits["test"].sizes > 0).tolist()  # sampled or not
    assert sum(scored) > 6
    assert np.isfinite(metrics["loss"])


@pytest.mark.parametrize("method", (METHODS | VARIANTS).values(), ids=METHODS | VARIANTS)
def test_batch_norm_with_awkward_last_batches(method):
    data = saved(blobs([1, 5, 33]))
    federation = assemble(*method, *custom("batch_norm"), *data, "train.batch_size=32")
    metrics = federation.train(1)
    full_batch = "method.solver=accurate" in method
    is_pooled = "method=pooled" in method  # into batches of 32 and 7
    assert metrics["skipped_samples"] == (0 if is_pooled else 1 if full_batch else 2)
    assert "failed_clients" not in metrics
    counters = [v for k, v in federation.snapshot().items() if k.endswith("num_batches_tracked")]
    assert all(counter.dtype == torch.int64 and counter.max() > 0 for counter in counters)
    _, accuracies = federation.evaluate(1)
    correct = np.dot([a or 0 for a in accuracies], federation.data.splits["test"].sizes)
    assert federation.evaluate(1)[0]["accuracy"] == pytest.approx(correct / 60)


@every_method
def test_a_client_with_no_training_samples(method):
    arrays = blobs([10, 10]) | {"client_test": np.arange(60) % 3}
    federation = trained(*method, *saved(arrays), rounds=2)
    assert federation.data.splits["train"].sizes.tolist() == [10, 10, 0]
    assert None not in federation.evaluate(2)[1]


@pytest.mark.parametrize(
    "method", [*METHODS.values(), VARIANTS["fedadam"]], ids=[*METHODS, "fedadam"]
)
def test_resuming_changes_no_bit(method):
    keys = (*method, *saved(blobs(UNEQUAL)), "fraction=0.5", "train.batch_size=8")
    fedlab.run(*keys, "rounds=4", "out=straight")
    fedlab.run(*keys, "rounds=2", "out=resumed")
    fedlab.resume("resumed", "rounds=4", "workers=3")
    assert rows_of("resumed") == rows_of("straight")
    for pattern in ("*.safetensors", "rules.*"):
        assert contents("resumed", pattern) == contents("straight", pattern)
    assert len(contents("resumed", "*.safetensors")) > 2


@pytest.mark.parametrize("engine", ["local", "messages"])
@pytest.mark.parametrize("model", ["fancy_sequential", "FunctionalDropout", "Noisy", "Recurrent"])
def test_same_seed_same_bits_with_any_number_of_workers(model, engine, monkeypatch):
    monkeypatch.setattr("fedlab.engines.stacks.CPU_STACK", 100)  # several stacks per round
    keys = (*custom(model), *saved(blobs([12] * 10)), "fraction=0.3", f"engine={engine}")
    runs = []
    for workers in (1, 1, 4, 4):
        torch.manual_seed(len(runs))  # the global generator has no say
        runs.append(trained(*keys, f"workers={workers}", rounds=5))
    assert all(gap(run.snapshot(), runs[0].snapshot()) == 0 for run in runs)
    other = trained(*keys, "seed=1", rounds=5)
    assert gap(other.snapshot(), runs[0].snapshot()) > 1e-3
    cohorts = [[run.strategy.sample(r).tolist() for r in range(1, 6)] for run in (*runs, other)]
    assert cohorts[0] == cohorts[3] != cohorts[4]
