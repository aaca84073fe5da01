"""What must hold on each engine. The deployed one runs on a network in this process."""

import sys
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file

import fedlab
from fedlab.wire import roster
from tests.helpers import assemble, gap, rows_of
from tests.machines import Machine
from tests.nodes import Network, own_files

pytestmark = pytest.mark.usefixtures("no_charts")
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="finds its processes in /proc")
RAY = pytest.param("ray", marks=[pytest.mark.matrix, ON_LINUX])


@pytest.fixture(params=["local", "messages", "deploy", RAY])
def run(request, monkeypatch):
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)

    def into_folder(*keys):
        keys, path, engine = ("data=file", *keys), own_files(), f"engine={request.param}"
        if request.param == "deploy":
            return Network(*keys).run_on_server().folder
        if request.param != "ray":
            return fedlab.run(*keys, *path, engine, "out=run").folder
        with Machine(Path.cwd()) as machine:
            machine.check("fedlab", "run", *keys, *path, engine, "out=run")
        return Path("run")

    return into_folder


def test_a_rate_of_zero_reaches_the_clients_and_the_saved_config(run):
    folder = run("train.lr=0", "rounds=2")
    initial = assemble("data=file", "data.path=data-all.npz").strategy.model
    assert gap(load_file(folder / "model.safetensors"), initial) == 0
    assert yaml.safe_load((folder / "config.yaml").read_text())["train"]["lr"] == 0


def test_a_client_keeps_its_state_while_it_sits_out_and_nobody_else_gets_it(run):
    method = f"method.factory={Path(__file__).with_name('remembering.py')}:build"
    folder = run("method=custom", method, "rounds=5")
    assert [row["remembered"] for row in rows_of(folder)] == [0, 0, 2 + 2, 1, 23 + 23]


@pytest.mark.parametrize("engine", ["local", "messages", "ray", "deploy"])
def test_a_misspelt_key_fails_before_any_work(engine):
    with pytest.raises(fedlab.InputError, match=r"Did you mean train\.lr"):
        fedlab.run(f"engine={engine}", "train.lrr=0", "out=run")
    assert not Path("run").exists()
