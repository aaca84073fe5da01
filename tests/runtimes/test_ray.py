"""engine=ray, with real Ray processes."""

import json
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from safetensors.torch import load_file

import fedlab
from fedlab.deploy.machine import free_port
from tests.helpers import cases, custom, gap, rows_of
from tests.machines import Machine, can_isolate, wait_for
from tests.nodes import ACROSS_RUNTIMES, own_files, require_same_run
from tests.own_work.reference import CASES, expected

pytestmark = pytest.mark.xdist_group("ray")
RAY = ("fedlab", "run", "engine=ray", "workers=2", "out=ray")
PAUSING = (*ACROSS_RUNTIMES["fedavg"][1:], *custom("Pausing"))


def require_tidy(machine):
    wait_for(lambda: not machine.processes(), 60)
    assert not can_isolate() or machine.attempts_to_leave() == 0


@pytest.mark.parametrize("case", cases(ACROSS_RUNTIMES, *ACROSS_RUNTIMES.keys() - {"rfl"}))
def test_ray_gives_the_local_result_and_leaves_nothing_behind(machine, case):
    kind, *keys = case
    keys += own_files(kind)
    fedlab.run(*keys, "out=local")
    machine.check(*RAY, *keys)
    require_tidy(machine)
    require_same_run("local", "ray")


@pytest.mark.skipif(not can_isolate(), reason="needs a network namespace")
def test_the_count_of_attempts_to_leave_can_rise(machine):
    unplugged = "import socket; socket.socket().connect(('10.77.0.1', 9400))"  # our own LAN's
    assert "Network is unreachable" in machine.run(sys.executable, "-c", unplugged)[1]
    assert machine.attempts_to_leave() == 1


@pytest.mark.matrix
def test_a_failed_run_exits_with_1(machine):
    status, output = machine.run(*RAY, *own_files(), "data=file", "train.lr=1e30")
    assert status == 1
    assert "NaN or infinity" in output
    require_tidy(machine)


@pytest.mark.matrix
def test_a_late_call_starts_no_second_ray(machine):
    guarded = "from fedlab.wire.ray_guard import leave_home; leave_home(loopback=True)"
    status, output = machine.run("python", "-c", f"{guarded}; import ray; ray.put(1)")
    assert status == 1
    assert "Ray has not been started" in output


def pausing_in(folder):
    """Ray's workers have folders of their own, so the model is told where to look."""
    return {"FEDLAB_TEST_PAUSE": str(Path(folder).absolute())}


@pytest.mark.matrix
def test_a_client_that_hangs_ends_the_run_at_the_deadline(machine):
    Path("pause").touch()
    status, output = machine.run(
        *RAY, *PAUSING, *own_files(), "round.deadline=2", **pausing_in(".")
    )
    assert status == 1
    assert "no reply before the deadline" in output
    require_tidy(machine)


@pytest.mark.matrix
def test_a_dead_actor_fails_the_run_instead_of_most_later_clients(machine):
    for name in ("pause", "die"):
        Path(name).touch()
    status, output = machine.run(*RAY, *PAUSING, *own_files(), **pausing_in("."))
    assert status == 1
    assert "A Ray worker died" in output


@pytest.mark.matrix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes(machine, stop):
    keys = (*ACROSS_RUNTIMES["rfl"][1:], *own_files())
    process = machine.start(*RAY, *keys, "rounds=9999")
    wait_for(lambda: list(Path("ray/checkpoint").glob("round-*")))
    process.send_signal(stop)
    assert process.wait(60) == (-stop if stop == signal.SIGKILL else 130)
    wait_for(lambda: not machine.processes(), 120 if stop == signal.SIGKILL else 10)
    rounds = f"rounds={len(rows_of('ray')) + 2}"
    machine.check("fedlab", "resume", "ray", rounds)
    fedlab.run(*keys, rounds, "out=local")
    require_same_run("local", "ray")


@pytest.mark.matrix
@pytest.mark.skipif(not can_isolate(), reason="a Ray cluster listens on every interface")
def test_an_existing_cluster_does_the_work_and_stays_up(tmp_path):
    keys, port = (*PAUSING, *own_files()), free_port()
    fedlab.run(*keys, "out=local")
    Path("home").mkdir()
    Path("home/ray_bootstrap_config.yaml").write_text("{}\n")
    quiet = {"HOME": str(tmp_path / "home"), "RAY_USAGE_STATS_ENABLED": "0"}
    head = ("--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=false")
    with (
        tempfile.TemporaryDirectory() as scratch,  # or later runs of Ray would look for this head
        Machine("switch") as switch,
        Machine(".", switch) as first,
        Machine("worker", switch) as second,
    ):
        quiet["RAY_TMPDIR"] = scratch
        for machine, address, role in (
            (first, "10.77.0.1", head),
            (second, "10.77.0.2", (f"--address=10.77.0.1:{port}", "--num-cpus=2")),
        ):
            machine.plug_into(switch, address)
            machine.check("ray", "start", f"--node-ip-address={address}", *role, **quiet)
        before = first.attempts_to_leave()
        output = first.check(*RAY, *keys, f"ray.address=10.77.0.1:{port}")
        assert "Ray has 2 CPUs on 2 nodes" in output  # so all clients ran on the worker
        require_same_run("local", "ray")
        assert first.attempts_to_leave() == before
        assert any("raylet" in line for line in second.processes().values())
        wait_for(lambda: not any("ray::Worker" in line for line in second.processes().values()), 30)
    assert json.loads(Path("ray/summary.json").read_text())["status"] == "completed"


@pytest.mark.parametrize(
    ("address", "message"), [("127.0.0.1:{}", "No Ray cluster answers"), ("auto", "HOST:PORT")]
)
def test_a_wrong_address_is_refused_before_ray_starts(address, message):
    with pytest.raises(fedlab.InputError, match=message):
        fedlab.run("engine=ray", f"ray.address={address.format(free_port())}", "out=ray")
    assert not Path("ray").exists()


@pytest.mark.matrix
@pytest.mark.parametrize(
    "name", ["multilabel", "several_outputs", "survival", "batch_wide_loss", "records", "loop"]
)
def test_own_work_on_ray_equals_a_torch_loop(machine, name):
    case = CASES[name]
    machine.check(*RAY, *case.overrides())
    assert gap(load_file("ray/model.safetensors"), expected(case).state_dict()) < 1e-8
