"""Our apps under Flower's own command."""

import re
from pathlib import Path

import pytest

import fedlab
from fedlab.deploy.machine import free_port
from tests.helpers import custom
from tests.machines import can_isolate
from tests.nodes import ACROSS_RUNTIMES, own_files, require_same_run

pytestmark = pytest.mark.xdist_group("ray")
CLONE = Path(__file__).parents[2]


def flwr_run(machine, app, *more, **environment):
    port = {"FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(free_port())}
    output = machine.check("flwr", "run", app, "--stream", *more, **port, **environment)
    assert not can_isolate() or machine.attempts_to_leave() == 0
    return output


def test_the_clone_is_an_app(machine):
    keys = ("method=rfl", "partition=classes", "dtype=float64", "rounds=3")
    fedlab.run(*keys, "out=local")
    flwr_run(machine, CLONE, "-c", f"keys='{' '.join(keys)}' out='{Path('flwr').absolute()}'")
    require_same_run("local", "flwr")


@pytest.mark.matrix
def test_a_written_app_carries_its_model_and_installs_nothing(machine):
    keys = (*ACROSS_RUNTIMES["fal"][1:], *own_files(), *custom("batch_norm"))
    fedlab.run(*keys, "seed=5", "out=local")
    machine.check("fedlab", "app", "app", *keys, "out=flwr")
    flwr_run(machine, "app", "-c", "seed=5", FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="0")
    require_same_run("local", "flwr")


@pytest.mark.matrix
def test_the_example_app_gives_fedlabs_result(machine):
    nodes = ("--federation-config", "num-supernodes=4 client-resources-num-cpus=1")
    output = flwr_run(machine, CLONE / "examples/own_app", *nodes)
    ours = fedlab.run("method=rfl", "partition=classes", "clients=4", "rounds=3")
    shown = float(re.search(r"^accuracy (\S+)", output, re.MULTILINE)[1])
    assert shown == pytest.approx(ours.metrics["accuracy"], abs=0.01)  # float32
