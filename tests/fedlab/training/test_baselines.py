"""The trivial predictor's scores, against scikit-learn and plain loops."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier
from sklearn.metrics import balanced_accuracy_score, log_loss

from fedlab.method.answering import answer
from fedlab.tasks.class_counts import hide_small_counts
from tests.helpers import OTHER_METHODS, assemble, module_of, samples_of, saved, trained

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains")
engines = pytest.mark.parametrize("engine", ["engine=local", "engine=messages"])


def skewed(values=False):
    """Three clients of unequal size, each with a label or a level of its own."""
    rng = np.random.default_rng(0)
    client = np.repeat([0, 1, 2], [200, 90, 50])
    y = np.where(rng.random(len(client)) < 0.6, client, rng.integers(0, 4, len(client)))
    x = rng.normal(size=(len(y), 4)) + np.eye(4)[y]
    y = 3.0 * client + x[:, 0] + rng.normal(size=len(y)) if values else y
    return [*saved({"x": x, "y": y, "client": client}), "model=linear", "dtype=float64"]


def targets(run, split):
    return [samples_of(run, client, split)[1].numpy() for client in range(3)]


@engines
def test_a_global_model_stands_beside_the_majority_rate_and_its_balanced_accuracy(engine):
    run = trained(*skewed(), engine, "data.validation=0.2", rounds=1)
    metrics, module = run.evaluate(1)[0], module_of(run, run.strategy.model)
    for split, prefix in (("test", ""), ("val", "val_")):
        x, y = run.data.splits[split].x, run.data.splits[split].y
        constant = DummyClassifier().fit(x, y).predict(x)
        expected = {
            "baseline_accuracy": np.mean(constant == y.numpy()),
            "balanced_accuracy": balanced_accuracy_score(y, module(x).argmax(1)),
            "baseline_balanced_accuracy": balanced_accuracy_score(y, constant),
            "baseline_loss": log_loss(y, DummyClassifier().fit(x, y).predict_proba(x)),
        }
        assert {name: metrics[prefix + name] for name in expected} == pytest.approx(expected)


@engines
def test_personal_models_stand_beside_each_clients_own_commonest_class(engine):
    run = trained(*skewed(), "method=local", engine, rounds=1)
    metrics, tests = run.evaluate(1)[0], targets(run, "test")
    answers = [Counter(y).most_common(1)[0][0] for y in targets(run, "train")]
    y, own = np.concatenate(tests), np.repeat(answers, [len(each) for each in tests])
    assert answers == [0, 1, 2]
    nats = [-np.log(np.mean(own == label)) for own in tests for label in own]
    assert metrics["baseline_loss"] == pytest.approx(np.mean(nats))
    assert metrics["baseline_accuracy"] == pytest.approx(np.mean(y == own))
    assert metrics["baseline_balanced_accuracy"] == pytest.approx(balanced_accuracy_score(y, own))


@engines
def test_a_regression_stands_beside_the_pooled_mean_or_each_clients_own(engine):
    run = assemble(*skewed(values=True), engine)
    unit = run.data.profile.target_spread if run.data.profile else 1
    tests = targets(run, "test")
    assert run.evaluate(1)[0]["baseline_rmse"] == pytest.approx(unit * np.concatenate(tests).std())
    errors = np.concatenate([y - own.mean() for y, own in zip(tests, targets(run, "train"))])
    personal = assemble(*skewed(values=True), engine, "method=local").evaluate(1)[0]
    assert personal["baseline_rmse"] == pytest.approx(unit * np.sqrt(np.mean(errors**2)))


def test_text_stands_beside_each_clients_token_frequencies():
    run, nats = trained(*OTHER_METHODS["modular_experts"], rounds=2), []
    for client in range(len(run.setup.clients)):
        train, test = (samples_of(run, client, s)[0].flatten().tolist() for s in ("train", "test"))
        seen = Counter(train)
        nats += [-np.log((seen[t] + len(seen) / 256) / (len(train) + len(seen))) for t in test]
    assert run.evaluate(2)[0]["baseline_loss"] == pytest.approx(np.mean(nats))


def hidden(counts, minimum=5):
    counts = torch.tensor(counts)
    arrays = {"test/classes": counts.repeat(1, 2, 1), "test/hits": counts[None]}
    arrays = hide_small_counts(arrays, minimum)
    return *arrays["test/classes"][0].tolist(), arrays["test/hits"][0].tolist()


@given(st.lists(st.integers(0, 12), min_size=2, max_size=5))
def test_a_hidden_count_lies_in_its_range_and_no_small_count_is_sent(counts):
    low, high, hits = hidden(counts)
    for count, least, most, right in zip(counts, low, high, hits):
        assert least <= count <= most
        assert not 0 < count < 5 or (least, most, right) == (0, 4, 0)
    if not any(0 < count < 5 for count in counts):
        assert low == high == hits == counts


def test_the_total_does_not_give_a_small_count_away():
    first, *others = (hidden([50 - rare, 20, rare]) for rare in range(1, 5))
    assert others == [first] * 3


def answering_with(change):
    federation = assemble(*skewed(), "engine=messages")

    def changed(client, kind, cohort, *rest):
        return change(answer(client, kind, cohort, *rest), cohort.clients[0])

    def evaluate(server_round):
        with patch("fedlab.nodes.node.answer", changed):
            return federation.evaluate(server_round)

    return SimpleNamespace(evaluate=evaluate)


def test_hidden_counts_give_a_range_around_the_true_baseline():
    exact = assemble(*skewed()).evaluate(1)[0]
    run = answering_with(lambda u, _: replace(u, arrays=hide_small_counts(u.arrays, 5)))
    metrics = run.evaluate(1)[0]
    low, high = metrics["baseline_accuracy_low"], metrics["baseline_accuracy_high"]
    assert low <= exact["baseline_accuracy"] <= high < low + 0.2
    assert metrics["accuracy"] == exact["accuracy"]
    assert not {"baseline_accuracy", "balanced_accuracy"} & metrics.keys()


def test_a_client_without_counts_leaves_no_baseline_under_the_name_of_the_whole():
    run = answering_with(lambda u, client: replace(u, arrays={}) if client == 1 else u)
    assert not [name for name in run.evaluate(1)[0] if "baseline" in name or "balanced" in name]


@pytest.mark.parametrize(
    "forge",
    [
        lambda arrays: {"test/hits": arrays["test/hits"] + 1000},
        lambda arrays: {"test/hits": arrays["test/hits"] - 1000},
        lambda arrays: {"test/hits": arrays["test/hits"][:, 1:]},
        lambda arrays: {"test/classes": arrays["test/classes"] * 2},
        lambda arrays: {"test/classes": arrays["test/classes"].double()},
        lambda _: {"commonest": torch.tensor([4])},
    ],
)
def test_impossible_counts_by_class_are_refused(forge):
    run = answering_with(
        lambda u, client: replace(u, arrays=u.arrays | forge(u.arrays)) if client == 1 else u
    )
    assert run.evaluate(1)[0]["unscored_clients"] == 1
