"""FedProto and FedDistill under secure sums: the plain result, and no rare class's mean."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import fedlab
from fedlab import RunError
from fedlab.wire.folding import unfold
from fedlab.wire.secure import rounds, words
from tests.helpers import blobs, gap, rows_of, saved, trained
from tests.hospitals.test_secure_runs import (
    ON_NODES,
    SECURE,
    TRAFFIC,
    no_waiting,  # noqa: F401
)
from tests.nodes import NAMES, Network, own_files

pytestmark = pytest.mark.usefixtures("no_charts")
PROTO = (*ON_NODES, "method=fedproto", "model=mlp", "model.hidden=[5]")
HELD = [(0, 1, 2), (0, 1), (0, 3), (0, 3, 1)]  # the classes have 4, 3, 1 and 2 holders


def uneven():
    arrays = blobs([40] * 4, classes=4)
    kept = np.array([y in HELD[client] for y, client in zip(arrays["y"], arrays["client"])])
    return ("dtype=float64", *saved({name: arrays[name][kept] for name in ("x", "y", "client")}))


@pytest.fixture
def unmasked(monkeypatch):
    """Every number that the server has seen, by name."""
    seen, decoded = {}, words.decoded
    monkeypatch.setattr(words, "decoded", lambda *a: (seen.update(found := decoded(*a)), found)[1])
    return seen


@pytest.mark.parametrize("method", ["fedproto", "feddistill"])
def test_with_two_holders_enough_it_is_the_plain_run(method):
    keys = (*uneven(), f"method={method}", "rounds=3")
    fedlab.run(*keys, "out=plain", quiet=True)
    fedlab.run(*keys, SECURE, "aggregator.holders=2", "out=secure", quiet=True)
    other = (*TRAFFIC, "baseline_accuracy", "baseline_loss", "baseline_balanced_accuracy")
    for ours, plain in zip(rows_of("secure", other), rows_of("plain", other), strict=True):
        assert ours.pop("shared_classes") == 3
        assert ours == pytest.approx(plain, abs=1e-7)
    for client in range(4):
        name = f"personal/client-{client}.safetensors"
        assert gap(load_file(f"secure/{name}"), load_file(f"plain/{name}")) < 1e-7
        ours, plain = (
            fedlab.predict(r, "data.npz", client=str(client)) for r in ("secure", "plain")
        )
        assert ours.probabilities == pytest.approx(plain.probabilities, abs=1e-6)


@pytest.mark.parametrize(
    ("keys", "shared"),
    [((), [0, 1]), (("aggregator.threshold=4",), [0]), (("aggregator.holders=2",), [0, 1, 3])],
)
def test_only_a_class_with_enough_holders_is_unmasked(unmasked, keys, shared):
    plain = trained(*uneven(), "method=fedproto", rounds=1).strategy.state["prototypes"]
    result = fedlab.run(*uneven(), "method=fedproto", "rounds=1", SECURE, *keys, quiet=True)
    assert unmasked["holders"].tolist() == [4, 3, 1, 2]
    assert [int(name[6:]) for name in unmasked if name.startswith("class/")] == shared
    stored = load_file(result.folder / "prototypes.safetensors")
    assert stored["shared"].nonzero().ravel().tolist() == shared
    torch.testing.assert_close(stored["prototypes"], plain * stored["shared"][:, None])
    rare = ", ".join(str(k) for k in range(4) if k not in shared)
    assert any(note.endswith(f"The classes are: {rare}.") for note in result.summary["notes"])
    assert "only in the secure sum" in (result.folder / "report.html").read_text()


def test_holders_are_pointed_out_where_they_change_nothing():
    for method, is_idle in (("fedavg", True), ("fedproto", False)):
        keys = (*uneven(), f"method={method}", SECURE, "aggregator.holders=2", "rounds=1")
        notes = fedlab.run(*keys, quiet=True).summary["notes"]
        assert any("sends no means of classes" in note for note in notes) == is_idle


def test_with_two_clients_in_a_round_two_holders_are_enough():
    keys = (*uneven(), "method=fedproto", SECURE, "fraction=0.5", "rounds=2")
    assert all(row["shared_classes"] for row in fedlab.run(*keys, quiet=True).history)


def test_a_round_with_too_few_clients_is_skipped():
    keys = (*uneven(), "method=fedproto", SECURE, "faults.dropout=0.4", "rounds=8")
    history = fedlab.run(*keys, quiet=True).history
    skipped = [row.get("dropped_clients", 0) >= 2 for row in history]
    assert ["skipped_rounds" in row for row in history] == skipped
    assert 0 < sum(skipped) < 8


def test_real_nodes_give_the_simulated_result_and_predict_with_their_own_means():
    keys = (*PROTO, SECURE, "rounds=2")
    fedlab.run(*keys, *own_files(), "out=local", quiet=True)
    (network := Network(*keys)).run_on_server()
    for ours, local in zip(rows_of("served", TRAFFIC), rows_of("local", TRAFFIC), strict=True):
        assert ours == pytest.approx(local, abs=1e-8)
        assert ours["shared_classes"] == 1
    there = fedlab.predict("served", "data/basel.npz", client="basel", weights=network.model_of(0))
    here = fedlab.predict("local", "data/basel.npz", client="basel")
    assert there.probabilities == pytest.approx(here.probabilities, abs=1e-8)
    assert len(set(there.values)) > 1


def leaving_the_second_sum(network, step):
    def on_message(node, message):
        header = unfold(message.content).get("config", {})
        network.steps.add((header.get("step"), header.get("number")))
        if (node, header.get("step"), header.get("number")) == (NAMES[1], step, 1):
            network.offline.add(node)
            return "lose"
        return None

    network.on_message, network.steps = on_message, set()
    return network


@pytest.mark.parametrize(("step", "shared"), [("share", 0), ("mask", 0), ("unmask", 1)])
def test_no_class_is_unmasked_without_a_holder_that_was_counted(unmasked, step, shared):
    own_files()
    network = leaving_the_second_sum(Network(*PROTO, SECURE), step)
    assert network.run_on_server("rounds=1").history[0]["shared_classes"] == shared
    assert (("unmask", 1) in network.steps) == shared
    assert sum(name.startswith("class/") for name in unmasked) == shared


def test_the_nodes_refuse_a_second_sum_of_fewer_even_if_the_server_asks(monkeypatch, unmasked):
    own_files()
    summed = rounds.secure_sum
    monkeypatch.setattr(rounds, "secure_sum", lambda *a, required, **k: summed(*a, **k))
    leaving_the_second_sum(Network(*PROTO, SECURE), "mask").run_on_server("rounds=1")
    assert "holders" in unmasked
    assert not any(name.startswith("class/") for name in unmasked)


def test_below_the_threshold_the_run_stops_and_resumes_to_the_same_result():
    keys = (*PROTO, SECURE, "aggregator.threshold=3", "rounds=1")
    local = fedlab.run(*keys, *own_files(), quiet=True)
    with pytest.raises(RunError, match="train: the secure sum stays masked"):
        (network := leaving_the_second_sum(Network(*keys), "mask")).run_on_server()
    network.on_message = lambda *_: None
    network.offline.clear()
    assert network.run_on_server().metrics["loss"] == pytest.approx(local.metrics["loss"])
