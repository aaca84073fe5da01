"""A server, three nodes and an operator, each with its own network and disk, as the docs have it.

Every fault strikes in the middle of a round, and the run must end as if nothing had happened.
"""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

import fedlab
from fedlab.deploy import credentials
from tests.helpers import command, custom, rows_of
from tests.machines import Machine, can_isolate, wait_for
from tests.nodes import (
    ACROSS_RUNTIMES,
    NAMES,
    approve,
    hold_nothing_back,
    own_files,
    require_same_run,
)

pytestmark = [
    pytest.mark.matrix,
    pytest.mark.skipif(not can_isolate(), reason="needs network namespaces and iproute2"),
]
KEYS = (*ACROSS_RUNTIMES["rfl"][1:], *custom("Pausing"), "rounds=4")


class Lab:
    def __init__(self, stack):
        fedlab.run(*KEYS, *own_files(), "out=local")
        command("federation", "init", "fed", "--host", "10.77.0.1", "--nodes", ",".join(NAMES))
        hold_nothing_back(Path("fed"))
        approve(Path("fed/nodes").iterdir(), *KEYS)
        switch, self.machines = stack.enter_context(Machine("switch")), {}
        for number, name in enumerate(("server", *NAMES, "operator"), 1):
            machine = stack.enter_context(Machine(Path("disks", name), switch, disk=True))
            machine.plug_into(switch, f"10.77.0.{number}")
            shutil.move(Path("fed", "nodes" * (name in NAMES), name), machine.folder)
            if name in NAMES:
                shutil.move(f"data/{name}.npz", machine.folder / "own.npz")
            self.machines[name] = machine
        Path("data-all.npz").unlink()
        self.up("server")
        for name in NAMES:
            self.up(name, "--data", "own.npz")
        self.operator, self.out = self.machines["operator"], Path("disks/operator/run")

    def up(self, name, *more):
        self.machines[name].check("fedlab", "federation", "up", name, *more)

    def submit(self, *keys):
        """Returns once geneva stands still in a round after the first."""
        deploy = ("engine=deploy", "deploy.federation=operator", "out=run")
        process = self.operator.start("fedlab", "run", *deploy, *KEYS, *keys)
        wait_for(lambda: "round 1/4" in process.log.read_text())
        Path("disks/geneva/geneva/pause").touch()
        wait_for(Path("disks/geneva/geneva/paused").exists)
        return process

    def unpause(self):
        Path("disks/geneva/geneva/pause").unlink()

    def resume(self, *keys):
        finished = rows_of(self.out, drop=())
        assert finished
        output = self.operator.check("fedlab", "resume", "run", *keys)
        assert f"Resuming after round {len(finished)}" in output
        assert rows_of(self.out, drop=())[: len(finished)] == finished  # even their seconds

    def require_the_local_result(self):
        def model_of(client):
            (model,) = Path("disks", NAMES[client]).rglob("model.safetensors")
            return model

        require_same_run("local", self.out, model_of)


@pytest.fixture
def lab():
    with ExitStack() as stack:
        yield Lab(stack)


def test_a_node_is_killed_and_restarted(lab):
    process = lab.submit("round.quorum=3")
    lab.machines["geneva"].cut_power()
    lab.unpause()
    lab.up("geneva")
    assert process.wait(300) == 0
    assert "sending again to geneva" in process.log.read_text()
    lab.require_the_local_result()
    assert "own.npz" not in lab.machines["server"].check("find", "..")


def test_a_partition_heals(lab):
    process = lab.submit("round.quorum=3")
    lab.machines["geneva"].set_cable(False)
    lab.unpause()
    wait_for(lambda: "waits for geneva" in process.log.read_text())
    lab.machines["geneva"].set_cable(True)
    assert process.wait(400) == 0
    lab.require_the_local_result()


def test_the_superlink_is_killed_and_the_run_resumes(lab):
    process = lab.submit("round.quorum=3")
    lab.machines["server"].cut_power()
    assert process.wait(120) == 1
    assert "fedlab resume run" in process.log.read_text()
    lab.unpause()
    lab.up("server")
    lab.resume()
    lab.require_the_local_result()


def test_without_a_quorum_the_run_ends_and_resumes(lab):
    process = lab.submit("round.quorum=3", "round.deadline=30")
    assert process.wait(120) == 1
    assert "client geneva: no reply before the deadline" in process.log.read_text()
    lab.unpause()  # its late reply must not count
    lab.resume("round.deadline=null")
    lab.require_the_local_result()


def test_the_survivors_go_on_and_a_stranger_cannot_take_the_empty_place(lab):
    process = lab.submit("round.quorum=2")
    lab.machines["geneva"].cut_power()
    Path("disks/geneva/geneva/node.key").write_bytes(credentials.node_keys()[0])
    status, output = lab.machines["geneva"].run("fedlab", "federation", "up", "geneva")
    assert status == 1
    assert "server does not know this key" in output
    assert process.wait(300) == 0
    assert "left out client geneva: offline" in process.log.read_text()
    assert rows_of(lab.out)[-1]["failed_clients"] == 1


def test_under_fedbuff_nobody_waits_for_a_slow_node_and_no_update_is_lost(lab):
    def reach(process, server_round):
        wait_for(lambda: f"round {server_round}/18" in process.log.read_text(), 300)

    keys = ("method=fedbuff", "data=file", "train.batch_size=8", "train.client_momentum=0.5")
    deploy = ("engine=deploy", "deploy.federation=operator", "out=run", "rounds=18")
    Path("disks/geneva/geneva/pause").touch()
    reach(process := lab.operator.start("fedlab", "run", *deploy, *keys, *custom("Pausing")), 10)
    assert Path("disks/geneva/geneva/paused").exists()  # still in its first task
    lab.machines["server"].cut_power()
    assert process.wait(120) == 1
    finished = rows_of(lab.out, drop=())
    lab.up("server")
    reach(process := lab.operator.start("fedlab", "resume", "run"), len(finished) + 2)
    lab.machines["basel"].cut_power()
    lab.unpause()
    lab.up("basel")
    assert process.wait(400) == 0, process.log.read_text()
    rows = rows_of(lab.out, drop=())
    assert rows[: len(finished)] == finished
    assert {row["staleness"] for row in finished} == {0}
    assert max(row["staleness"] for row in rows) >= 5  # geneva's first task, with a fresh one
    assert not any("failed_clients" in row for row in rows)
    clients = json.loads((lab.out / "summary.json").read_text())["clients"]
    assert sum(client["updates"] for client in clients) == 2 * 18
