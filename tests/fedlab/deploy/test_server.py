"""A deployed run's server and nodes, on a network in this process."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array, Error, Message
from safetensors.torch import load_file

import fedlab
from fedlab.nodes import node
from fedlab.wire import node_names, post, roster
from fedlab.wire.folding import fold, unfold
from tests.helpers import ATTACK_VARIANTS, METHODS, OTHER_METHODS, assemble, cases, gap, rows_of
from tests.nodes import Network, is_training, own_files, require_same_run

pytestmark = pytest.mark.usefixtures("no_charts")
COMMON = ("data=file", "dtype=float64", "rounds=4", "train.batch_size=8")
RFL = (*COMMON, "method=rfl", "model=mixed_mlp")
CASES = {
    **{
        # At a lower share, the smallest node would by chance have no validation score.
        name: ("classes", *keys, *COMMON, "model=mlp", "data.validation=0.4", "fraction=0.7")
        for name, keys in METHODS.items()
    },
    "multitask": ("values", "method=multitask", "model.rank=2", *COMMON[:3]),
    "experts": ("text", *OTHER_METHODS["modular_experts"], "data=text", *COMMON[1:3]),
    "neural": ("text", *OTHER_METHODS["neural_experts"], "data=text", *COMMON[1:3]),
}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(post, "ROLL_CALL_SECONDS", 0)
    monkeypatch.setattr(post, "PING_AFTER_SECONDS", 0.05)


def once(name, server_round, action):
    pending = [action]

    def on_message(to, message):
        if pending and to == name and is_training(message, server_round):
            return pending.pop()()
        return None

    return on_message


def log_text():
    return Path("served/run.log").read_text()


@pytest.mark.parametrize("case", cases(CASES, *ATTACK_VARIANTS, "neural"))
def test_nodes_with_their_own_files_give_the_simulations_result(case):
    kind, *keys = case
    local = fedlab.run(*keys, *own_files(kind), "out=local")
    network = Network(*keys)
    served = network.run_on_server()
    require_same_run("local", "served", network.model_of)
    assert served.metrics == pytest.approx(local.metrics, abs=1e-8)
    assert served.summary["classes"] == local.summary["classes"]
    sizes = [
        [(c["name"], c["train"], c["test"]) for c in r.summary["clients"]] for r in (local, served)
    ]
    assert sizes[0] == sizes[1]


def test_no_sample_leaves_its_node():
    whole, network, seen = own_files(), Network(*RFL), []
    network.on_reply = lambda _, __, content: seen.append(unfold(content)) or content
    network.run_on_server()
    arrays = [a for content in seen for r in content.array_records.values() for a in r.items()]
    assert {name for name, _ in arrays} == {
        *("prototypes", "classes", "counts", "examples", "commonest", "test/classes", "test/hits")
    }
    assert all(0 in array.shape for name, array in arrays if name == "examples")
    fedlab.run(*RFL, *whole, "report.samples=true", "out=local")
    fedlab.run(*RFL, *whole, "out=unasked")
    served, unasked, asked = (
        Path(run, "report.html").read_text().count("image/png")
        for run in ("served", "unasked", "local")
    )
    assert max(served, unasked) + 10 < asked


@pytest.mark.parametrize("fault", ["lose", "lose reply", "new id", "away"])
def test_a_node_that_fails_in_a_round_is_asked_again_and_loses_nothing(fault):
    fedlab.run(*RFL, *own_files(), "out=local")
    network = Network(*RFL)

    def fail():
        if fault == "new id":
            network.restart_with_a_new_id("geneva")
        if fault == "away":
            network.offline.add("geneva")
            back, listed = time.monotonic() + 0.3, network.get_node_ids
            network.get_node_ids = lambda: (
                (time.monotonic() > back and network.offline.clear()) or listed()
            )
        return "lose" if fault == "lose" else "lose reply"

    network.on_message = once("geneva", 3, fail)
    network.run_on_server("round.quorum=3", "round.deadline=30")
    require_same_run("local", "served", network.model_of)
    assert log_text().count("Round 3: sending again to geneva") == 1


def test_a_slow_node_is_not_asked_twice():
    own_files()
    network, start = Network(*RFL), []

    def slow(name, message):
        if name == "basel" and is_training(message, 2):
            start.append(time.monotonic())
            return "hold" if start[-1] - start[0] < 0.3 else None
        return None

    network.on_message = slow
    assert "failed_clients" not in network.run_on_server().history[1]
    assert "sending again" not in log_text()


def test_a_late_reply_counts_for_neither_the_model_nor_the_nodes_state():
    keys = (*COMMON, "method=local", "model=mlp")
    whole, network = own_files(), Network(*keys)

    def late(name, message):
        round_is_on = len(network.queues[network.ids[name]]) == 1
        return "hold" if name == "zurich" and is_training(message, 2) and round_is_on else None

    network.on_message, post.PING_AFTER_SECONDS = late, 99
    rows = network.run_on_server("round.deadline=3").history
    assert [row.get("failed_clients") for row in rows] == [None, 1, None, None]
    assert "left out client zurich: no reply before the deadline" in log_text()
    skipping = assemble(*keys, *whole)
    for server_round in (1, 3, 4):
        skipping.train(server_round)
    assert gap(load_file(network.model_of(2)), dict(skipping.personal_models())[2]) < 1e-12


def survivors(keys, whole):
    """FedAvg's first round without geneva, from each client's own reply."""
    federation = assemble(*keys, *whole, "engine=messages")
    basel, _, zurich = federation.engine.exchange(federation.server.training_request(1))[0]
    share = float(basel.examples) / float(basel.examples + zurich.examples)
    return {name: zurich.arrays[name].lerp(w, share)[0] for name, w in basel.arrays.items()}


def test_an_offline_node_is_named_and_the_rest_are_reweighted():
    whole, network = own_files(), Network(*COMMON)
    network.on_message = once("geneva", 1, lambda: network.offline.add("geneva") or "lose")
    row = network.run_on_server("rounds=1").history[0]
    assert (row["failed_clients"], row["unscored_clients"]) == (1, 1)
    assert "Round 1, train: left out client geneva: offline" in log_text()
    assert gap(load_file("served/model.safetensors"), survivors(COMMON, whole)) < 1e-12


def change(record, name, how):
    def tamper(content):
        old = content[record][name]
        is_array = isinstance(old, Array)
        new = how(old.numpy() if is_array else old)
        if new is None:
            del content[record][name]
        else:
            content[record][name] = Array(new) if is_array else new

    return tamper


def tampering(network, tamper, task="train", server_round=1):
    def on_reply(name, message, content):
        if (name, message.metadata.message_type) == ("geneva", task) and (
            message.metadata.group_id == str(server_round)
        ):
            tamper(content := unfold(content))
            return fold(content)
        return content

    network.on_reply = on_reply


@pytest.mark.parametrize(
    ("tamper", "reason"),
    [
        (change("arrays", "1.bias", lambda a: a * np.nan), "NaN or infinity"),
        (change("arrays", "1.bias", lambda a: a[:1]), "of shape [1], not"),
        (change("arrays", "1.bias", lambda a: a.astype(np.float32)), "is torch.float32"),
        (change("arrays", "1.bias", lambda a: a.astype(str)), "refused: TypeError"),
        (change("arrays", "1.bias", lambda a: None), "missing or unknown arrays: 1.bias"),
        (change("metrics", "num-examples", lambda n: n + 1), "=8 is impossible with 7 samples"),
        (change("metrics", "num-examples", lambda n: -1), "=-1 is impossible"),
        (change("metrics", "num-examples", lambda n: 2.5), "=2.5 is impossible"),
        (change("metrics", "num-examples", lambda n: [n, n]), "num-examples is a list"),
        (change("metrics", "num-examples", lambda n: None), "no value for num-examples"),
        (lambda content: content["metrics"].update({"peak/accuracy": 1}), "the server's metrics"),
        (lambda content: content.pop("metrics"), "refused: KeyError"),
    ],
)
def test_a_reply_that_cannot_be_right_is_named_and_never_reaches_the_model(tamper, reason):
    whole, network = own_files(), Network(*COMMON)
    tampering(network, tamper)
    network.run_on_server("rounds=1")
    assert "left out client geneva: " in log_text()
    assert reason in log_text()
    assert gap(load_file("served/model.safetensors"), survivors(COMMON, whole)) < 1e-12


@pytest.mark.parametrize(
    ("case", "tamper", "server_round"),
    [
        ("rfl", change("ragged", "classes", lambda a: a + 4), 2),
        ("rfl", change("ragged", "prototypes", lambda a: np.vstack([a, a])), 2),
        ("fedproto", change("ragged", "prototypes", lambda a: a[:, :1]), 2),
        ("fml", lambda content: content["arrays"].popitem(), 2),
        ("zo", change("metrics", "total/queries", lambda n: None), 2),
        ("multitask", change("arrays", "head", lambda a: a[:1]), 2),
        ("experts", change("ragged", "counts", lambda a: -a), 1),
        ("neural", lambda content: content["ragged"].popitem(), 1),
        ("experts", change("arrays", "output.bias", lambda a: a[:1]), 2),
    ],
)
def test_each_method_screens_its_own_replies(case, tamper, server_round):
    kind, *keys = CASES[case]
    own_files(kind)
    network = Network(*keys, "fraction=1")
    tampering(network, tamper, server_round=server_round)
    with pytest.raises(fedlab.RunError, match=rf"Round {server_round}, .*client geneva: refused"):
        network.run_on_server("round.quorum=3")


@pytest.mark.parametrize("name", ["test/correct", "test/samples"])
def test_an_impossible_score_is_left_out(name):
    own_files()
    network = Network(*COMMON)
    tampering(network, change("metrics", name, lambda _: 1000), "evaluate")
    result = network.run_on_server("rounds=1")
    assert result.metrics["unscored_clients"] == 1
    assert result.summary["clients"][1]["accuracy"] is None


@pytest.mark.parametrize("case", ["rfl", "multitask", "experts"])
def test_without_a_quorum_the_run_stops_and_then_resumes_to_the_same_result(case):
    kind, *keys = (*CASES[case], "fraction=1")
    fedlab.run(*keys, *own_files(kind), "out=local")
    network, quorum = Network(*keys), ["round.quorum=3"] * (case == "rfl")
    network.on_message = once("basel", 3, lambda: network.offline.add("basel") or "lose reply")
    with pytest.raises(
        fedlab.RunError, match=r"2 usable replies, 3 needed \(client basel: offline"
    ):
        network.run_on_server("deploy.wait=0.5", *quorum)
    assert json.loads(Path("served/summary.json").read_text())["status"] == "failed"
    assert len(rows_of("served")) == 2
    network.offline.clear()
    network.restart_with_a_new_id("basel")
    network.run_on_server(*quorum)
    require_same_run("local", "served", network.model_of)


def test_nodes_keep_few_states_and_enough_for_the_older_checkpoint():
    fedlab.run(*RFL, *own_files(), "rounds=7", "out=local")
    network = Network(*RFL)

    def crash(name, message):
        if (name, message.metadata.message_type, message.metadata.group_id) == (
            "basel",
            "evaluate",
            "6",
        ):
            raise KeyboardInterrupt

    network.on_message = crash
    with pytest.raises(KeyboardInterrupt):
        network.run_on_server("rounds=7")
    Path("served/checkpoint/round-000005.safetensors").unlink()
    network.on_message = lambda *_: None
    network.run_on_server("rounds=7")
    require_same_run("local", "served", network.model_of)
    assert len(list(Path("disks/zurich").rglob("state-*"))) == 3


@pytest.mark.parametrize("loss", ["disk", "byte", "data"])
def test_a_node_that_lost_its_state_or_changed_its_data_never_starts_afresh(loss):
    own_files()
    network = Network(*RFL)
    network.run_on_server("rounds=2")
    if loss == "disk":
        network.wipe("zurich")
    for file in Path("disks/zurich").rglob("state-*") if loss == "byte" else ():
        file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    if loss == "data":
        np.savez("data/zurich.npz", **np.load("data/basel.npz"))
        node._load.cache_clear()
    with pytest.raises(fedlab.RunError, match="2 usable replies, 3 needed"):
        network.run_on_server("round.quorum=3", "deploy.wait=0.2")
    assert ("other data than when" if loss == "data" else "missing or damaged") in log_text()


@pytest.mark.parametrize("resumed", [False, True])
def test_a_node_whose_app_does_not_load_is_named_by_its_name(resumed, monkeypatch):
    own_files()
    network = Network(*COMMON)
    if resumed:
        network.run_on_server("rounds=1")
    else:  # the server's folder knows each node by its key
        monkeypatch.setattr(roster.private, "is_deployment", lambda _: True)
        monkeypatch.setenv("FLWR_HOME", str(Path("home").absolute()))
        node_names.write({node: name for name, node in network.ids.items()})
    app = network.app
    network.app = lambda message, context: (
        Message(Error(1, "No space left on device"), reply_to=message)
        if context.node_config["name"] == "geneva"
        else app(message, context)
    )
    with pytest.raises(fedlab.RunError if resumed else fedlab.InputError) as caught:
        network.run_on_server("round.quorum=3", "deploy.wait=0.2")
    assert "geneva: No space left" in (log_text() if resumed else str(caught.value))


def test_a_resume_does_not_wait_for_an_absent_node():
    own_files()
    network = Network(*RFL)
    network.run_on_server("rounds=2")
    network.offline.add("geneva")
    assert network.run_on_server().history[-1]["failed_clients"] == 1


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"partition-id": 0}, "Two nodes have partition-id=0"),
        ({"num-partitions": 4}, "disagree on num-partitions"),
        ({"partition-id": "one"}, "a whole number for partition-id"),
        ({"name": "basel"}, "same name"),
        ({"data-path": "absent.npz"}, "absent.npz: no such file"),
        ({"data-path": ""}, "no data-path"),
        ({"data-path": "data-all.npz"}, "its own rows alone"),
        ({"data-path": "wide.npz"}, r"shape \(6,\), and one of geneva has \(9,\)"),
    ],
)
def test_a_badly_set_up_node_is_refused_before_any_work(config, message):
    own_files()
    np.savez("wide.npz", x=np.zeros((5, 9)), y=np.arange(5))
    network = Network(*COMMON)
    network.configs["geneva"] |= config
    with pytest.raises(fedlab.InputError, match=message):
        network.run_on_server()
    assert not Path("served").exists()


def test_a_missing_node_is_named_in_bounded_time():
    own_files()
    network = Network(*COMMON)
    network.offline.add("geneva")
    with pytest.raises(fedlab.RunError, match="No answer from the nodes with partition-id 1"):
        network.run_on_server("deploy.wait=0.2")


def test_a_built_in_data_set_is_shared_out_as_in_a_simulation():
    keys = ("dtype=float64", "rounds=2", "partition=dirichlet", "data.max_train=200")
    fedlab.run(*keys, "clients=3", "out=local")
    network = Network(*keys, guarded=True)
    for config in network.configs.values():
        del config["data-path"]
    network.run_on_server()
    require_same_run("local", "served")


@pytest.mark.parametrize("task", ["evaluate", "query.inspect", "query.keep"])
def test_a_node_that_goes_at_the_very_end_is_waited_for_or_named(task):
    fedlab.run(*RFL, *own_files(), "rounds=1", "out=local")
    network = Network(*RFL)

    def leave(name, message):
        if (name, message.metadata.message_type) == ("geneva", task):
            network.offline.add(name)
            return "lose"
        return None

    network.on_message = leave
    with pytest.raises(fedlab.RunError, match="2 usable replies, 3 needed"):
        network.run_on_server("rounds=1", "round.quorum=3", "deploy.wait=0.1")
    network.offline.clear()
    network.on_message = lambda *_: None
    network.run_on_server("rounds=1", "round.quorum=3")
    require_same_run("local", "served", network.model_of)
    network.on_message = leave
    notes = network.run_on_server("rounds=2").summary["notes"]
    assert any("did not save their final model: geneva" in note for note in notes)
