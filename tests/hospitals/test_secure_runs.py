"""aggregator=secure in whole runs: simulated, and on nodes whose network fails."""

from itertools import pairwise
from pathlib import Path

import pytest
from safetensors.torch import load_file

import fedlab
from fedlab import InputError, RunError
from fedlab.engines import deployed
from fedlab.methods import Broadcast
from fedlab.rounds.server import Server
from fedlab.support import journal
from fedlab.wire import roster
from fedlab.wire.folding import unfold
from tests.helpers import assemble, blobs, gap, rows_of, saved, trained
from tests.nodes import Network, own_files

pytestmark = pytest.mark.usefixtures("no_charts")
SECURE, TRAFFIC = "aggregator=secure", ("seconds", "bytes_up", "bytes_down", "eval_bytes_down")
ON_NODES = (
    *("data=file", "dtype=float64", "train.batch_size=8", "model=linear", "deploy.wait=0.05"),
    f"data.schema={Path(__file__).parents[1] / 'nodes_schema.yaml'}",
)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)
    monkeypatch.setattr("fedlab.wire.post.ROLL_CALL_SECONDS", 0.001)


def require_alike(first, second, tolerance=1e-8):
    for ours, theirs in zip(rows_of(first, TRAFFIC), rows_of(second, TRAFFIC), strict=True):
        assert ours == pytest.approx(theirs, abs=tolerance)
    assert gap(*(load_file(Path(run, "model.safetensors")) for run in (first, second))) < tolerance


@pytest.mark.parametrize(
    "method",
    [
        "fedavg",
        "fedadam",
        "scaffold",
        "fednova",
        "feddyn",
        "qfedavg",
        "fml",
        "lg_fedavg",
        "pfedme",
        "ditto",
        "fal_moreau",
        "fal_zo",
    ],
)
def test_each_method_of_sums_gives_its_plain_result(method):
    keys = (f"method={method}", "dtype=float64", *saved(blobs([30, 9, 21, 14])))
    plain, secure = (trained(*keys, *more, rounds=2) for more in ((), (SECURE,)))
    ours, theirs = secure.snapshot(), plain.snapshot()
    assert gap(ours, theirs) < 1e-7
    assert secure.evaluate(2)[0]["loss"] == pytest.approx(plain.evaluate(2)[0]["loss"], abs=1e-7)


@pytest.mark.parametrize("engine", ["local", "messages"])
def test_every_score_is_the_plain_one_and_no_client_has_its_own(engine):
    keys = (*saved(blobs([30, 9, 21])), "rounds=2", "data.validation=0.3", f"engine={engine}")
    keys += ("eval.metrics=[macro_f1,calibration_error]",)
    fedlab.run(*keys, "out=plain", quiet=True)
    summary = fedlab.run(*keys, SECURE, "out=secure", quiet=True).summary
    require_alike("plain", "secure", 1e-5)
    assert not any(client.get("accuracy") for client in summary["clients"])


def test_auroc_comes_from_a_summed_histogram():
    keys = ("clients=3", "rounds=1", "eval.metrics=[auroc]", "data.max_train=200")
    plain, secure = (fedlab.run(*keys, *more, quiet=True).metrics for more in ((), (SECURE,)))
    assert 0.6 < plain["auroc"] < 0.99
    assert abs(secure["auroc"] - plain["auroc"]) <= min(0.003, secure["auroc_error"])


def test_a_round_that_simulated_dropouts_leave_too_small_changes_nothing():
    keys = (SECURE, "clients=3", "faults.dropout=0.6", "rounds=8", "data.max_train=90")
    history = fedlab.run(*keys, quiet=True).history
    pairs = list(pairwise(history))
    assert {now.get("dropped_clients", 0) >= 2 for _, now in pairs} == {True, False}
    for before, now in pairs:
        assert (now["loss"] == before["loss"]) == (now.get("dropped_clients", 0) >= 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("method=rfl", "more than the sum"),
        ("method=ifca", "more than the sum"),
        ("method=fedtgp", "more than the sum"),
        ("method=fedproto clients=3 aggregator.holders=4", "more than the 3 clients"),
        ("method=fedbuff", "more than the sum"),
        ("compression=topk", "replies of single clients"),
        ("privacy=dp", "Choose one of them|single clients"),
        ("clients=1", "needs 2 clients"),
        ("clients=9 aggregator.threshold=3", "more than half"),
    ],
)
def test_what_needs_single_replies_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        assemble(SECURE, *keys.split())


def step_of(message):
    header = unfold(message.content).get("config", {})
    return header.get("step") or message.metadata.message_type


def leaving(network, name, step, server_round=1):
    def on_message(node, message):
        if (node, step_of(message), message.metadata.group_id) == (name, step, str(server_round)):
            network.offline.add(name)
            return "lose"
        return None

    network.on_message = on_message


def test_real_nodes_give_the_local_result_and_send_no_number_unmasked():
    fedlab.run(*ON_NODES, *own_files(), "rounds=2", "out=local", quiet=True)
    network, sent = Network(*ON_NODES, SECURE), set()

    def on_reply(_, message, content):
        if step_of(message) not in ("query.describe", "query.agree"):
            sent.update(f"{key}/{name}" for key, own in unfold(content).items() for name in own)
        return content

    network.on_reply = on_reply
    network.run_on_server("rounds=2")
    require_alike("local", "served")
    assert sent == {"secure/json", "arrays/masked"}


@pytest.mark.parametrize("step", ["train", "share", "mask", "unmask"])
def test_a_node_that_dies_at_any_step_leaves_the_plain_mean_of_the_rest(step):
    own_files()
    leaving(plain := Network(*ON_NODES), "geneva", "evaluate" if step == "unmask" else "train")
    plain.run_on_server("rounds=1")
    Path("served").rename("plain")
    leaving(secure := Network(*ON_NODES, SECURE), "geneva", step)
    secure.run_on_server("rounds=1")
    require_alike("plain", "served")
    assert ("failed_clients" in rows_of("served")[0]) == (step != "unmask")


def test_below_the_threshold_nothing_is_unmasked():
    own_files()
    leaving(network := Network(*ON_NODES, SECURE, "aggregator.threshold=3"), "geneva", "mask")
    with pytest.raises(RunError, match="stays masked, because 2 of 3 clients sent their masked"):
        network.run_on_server("rounds=1")
    assert "unmask" not in map(step_of, network.sent.values())


@pytest.mark.parametrize("step", ["train", "share", "mask", "unmask"])
def test_a_step_whose_answer_is_lost_is_answered_again(monkeypatch, step):
    monkeypatch.setattr("fedlab.wire.post.PING_AFTER_SECONDS", 0.01)
    fedlab.run(*ON_NODES, *own_files(), "rounds=1", "out=local", quiet=True)
    network, lost = Network(*ON_NODES, SECURE, "aggregator.threshold=3"), []

    def on_message(name, message):
        if (name, step_of(message)) == ("basel", step) and not lost:
            lost.append(step)
            return "lose reply"
        return None

    network.on_message = on_message
    network.run_on_server("rounds=1")
    assert lost
    require_alike("local", "served")


def crash_after_unmasking(monkeypatch, network):
    def conclude(self, replies, stats):
        list(replies)
        raise RunError("crashed")

    with monkeypatch.context() as patch:
        patch.setattr(Server, "conclude", conclude)
        with pytest.raises(RunError, match="crashed"):
            network.run_on_server("rounds=1")
    network.on_message = lambda *_: None
    network.sent.clear()


def test_after_a_crash_a_sum_is_not_unmasked_again_without_one_of_its_clients(monkeypatch):
    fedlab.run(*ON_NODES, *own_files(), "rounds=1", "out=local", quiet=True)
    crash_after_unmasking(monkeypatch, network := Network(*ON_NODES, SECURE))
    network.offline.add("geneva")
    with pytest.raises(RunError, match="same clients as before, which are basel, geneva"):
        network.run_on_server("rounds=1")
    assert "unmask" not in map(step_of, network.sent.values())
    network.offline.clear()
    network.run_on_server("rounds=1")
    require_alike("local", "served")


def test_after_a_crash_a_sum_takes_no_client_that_it_lacked(monkeypatch):
    own_files()
    leaving(network := Network(*ON_NODES, SECURE), "geneva", "train")
    crash_after_unmasking(monkeypatch, network)
    network.offline.clear()
    assert network.run_on_server("rounds=1").history[0]["failed_clients"] == 1


def test_the_nodes_refuse_a_second_sum_even_if_the_server_asks(monkeypatch):
    own_files()
    crash_after_unmasking(monkeypatch, network := Network(*ON_NODES, SECURE))
    network.offline.add("geneva")
    read = deployed._read_offer
    monkeypatch.setattr(
        deployed, "_read_offer", lambda *a: read(*a).model_copy(update={"earlier": []})
    )
    with pytest.raises(RunError, match="0 of 3 clients helped to unmask"):
        network.run_on_server("rounds=1")


def test_a_node_adds_no_other_numbers_to_a_sum_that_it_has_unmasked(monkeypatch):
    own_files()
    crash_after_unmasking(monkeypatch, network := Network(*ON_NODES, SECURE))
    monkeypatch.setattr(
        "strategies.fedavg.FedAvg.broadcast",
        lambda self, _: Broadcast({name: 2 * w for name, w in self.model.items()}),
    )
    with pytest.raises(RunError, match="not the one that it once gave"):
        network.run_on_server("rounds=1")


def test_a_private_round_that_is_repeated_gives_the_same_sum_and_costs_once(monkeypatch):
    own_files()
    crash_after_unmasking(monkeypatch, network := Network(*ON_NODES, SECURE, "privacy=records"))
    assert "failed_clients" not in network.run_on_server("rounds=1").history[0]
    paid = journal.read(Path("disks/basel/.privacy/privacy-spent.jsonl"))
    assert [entry["held_out"] for entry in paid] == [False, True]


def test_real_nodes_need_a_public_schema():
    own_files()
    with pytest.raises(InputError, match="must be public"):
        Network(*ON_NODES[:-1], SECURE).run_on_server("rounds=1")
