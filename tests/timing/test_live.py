"""Asynchronous methods on nodes with their own files, over a network in this process."""

from collections import Counter
from pathlib import Path

import pytest
from safetensors.torch import load_file

import fedlab
from fedlab import RunError
from fedlab.wire import post, roster
from tests.helpers import gap, rows_of
from tests.nodes import Network, is_training, own_files

pytestmark = pytest.mark.usefixtures("no_charts")
KEYS = ("data=file", "dtype=float64", "train.batch_size=8")
STATEFUL = ("compression=topk", "compression.error_feedback=true")


@pytest.fixture(autouse=True)
def files(monkeypatch):
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(post, "ROLL_CALL_SECONDS", 0)
    return own_files()


def slowed(network, until):
    """Zurich's first task ends once the round `until` has begun."""

    def on_message(name, message):
        begun = (int(m.metadata.group_id or 0) for m in network.sent.values())
        return (
            "hold" if name == "zurich" and is_training(message, 1) and max(begun) < until else None
        )

    network.on_message = on_message
    return network


def test_with_a_buffer_of_everyone_it_equals_the_simulation(files):
    keys = (*KEYS, *STATEFUL, "method=fedbuff", "method.buffer=3", "rounds=3")
    served, local = Network(*keys).run_on_server().folder, fedlab.run(*keys, *files).folder
    assert gap(*(load_file(each / "model.safetensors") for each in (served, local))) < 1e-10
    assert rows_of(served)[-1] == pytest.approx(rows_of(local)[-1])


def test_the_others_go_on_while_a_node_is_slow_and_its_reply_still_counts():
    result = slowed(Network(*KEYS, "method=fedbuff", "rounds=8"), 6).run_on_server()
    assert [row["staleness"] for row in result.history[:6]] == [0, 0, 0, 0, 0, 2.5]
    assert sum(client["updates"] for client in result.summary["clients"]) == 16
    assert ["accuracy" in row for row in result.history] == [False] * 7 + [True]


def test_a_server_that_dies_with_a_reply_in_its_buffer_loses_no_update():
    keys = (*KEYS, *STATEFUL, "method=fedbuff", "rounds=6")
    straight = load_file(slowed(Network(*keys), 6).run_on_server().folder / "model.safetensors")
    for name in ("served", "disks"):
        Path(name).rename(f"first-{name}")
    network, polls = slowed(Network(*keys), 6), Counter()
    slow = network.on_message

    def dying(name, message):
        if name == "geneva" and is_training(message, 4):
            polls[name] += 1
            if polls[name] > 9:
                raise RunError("killed")
            return "hold"
        return slow(name, message)

    network.on_message = dying
    with pytest.raises(RunError, match="killed"):
        network.run_on_server()
    network.on_message = slow
    assert gap(load_file(network.run_on_server().folder / "model.safetensors"), straight) == 0


def test_a_node_that_dies_in_a_task_gets_it_again_when_it_is_back():
    network, seen = Network(*KEYS, *STATEFUL, "method=fedbuff", "rounds=9"), []

    def on_message(name, message):
        if name == "zurich" and is_training(message, 1):
            seen.append(message)
            if len(seen) == 1:
                network.offline.add(name)
                return "lose reply"
        if is_training(message, 4) and network.offline:
            network.offline.clear()
            network.restart_with_a_new_id("zurich")
        return None

    network.on_message = on_message
    result = network.run_on_server()
    assert len(seen) == 2
    assert result.summary["clients"][2]["updates"] > 0
    assert not any("failed_clients" in row for row in result.history)


def test_too_few_nodes_for_a_buffer_stop_the_run():
    network = Network(*KEYS, "method=fedbuff", "rounds=5", "deploy.wait=0.2")
    gone = {"geneva", "zurich"}
    network.on_message = lambda _, m: network.offline.update(gone if is_training(m, 3) else ())
    with pytest.raises(RunError, match="geneva, zurich: offline"):
        network.run_on_server()
