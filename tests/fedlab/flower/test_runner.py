"""`fedlab flower` on apps that know nothing of fedlab."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import fedlab
from fedlab.cli.commands import main
from tests.helpers import command

EXAMPLE = Path(__file__).parents[3] / "examples" / "own_app"
PROJECT = """
[project]
name = "theirs"
version = "1.0.0"
[tool.flwr.app]
publisher = "them"
[tool.flwr.app.components]
serverapp = "theirs.app:server"
clientapp = "theirs.app:client"
[tool.flwr.app.config]
rounds = 2
fault = ""
step.size = 1.0
"""
APP = """
import json, os, random, sys, time
import numpy as np
import torch
from flwr.app import ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

def double(message, context, call_next):
    reply = call_next(message, context)
    if reply.has_content():
        reply.content["metrics"]["calls"] *= 2
    return reply

client, server = ClientApp(mods=[double]), ServerApp()

@client.train()
def train(message, context):
    fault, index = context.run_config["fault"], context.node_config["partition-id"]
    if fault == "all" or (fault == "one" and index == 0):
        raise ValueError("no data")
    if fault == "replies":
        return Message(Error(2, "no disk"), reply_to=message)
    if fault == "breakpoint" and index == 1:
        breakpoint()
    time.sleep(context.node_config.get("pause", 0))
    assert context.node_config.get("file", f"{index}.csv") == f"{index}.csv"
    memory = context.state.setdefault("memory", MetricRecord({"calls": 0}))
    memory["calls"] += 1
    (w,) = message.content["arrays"].to_numpy_ndarrays()
    step = [context.run_config["step.size"] * index, random.random(), np.random.rand(),
            float(torch.rand(()))]
    metrics = MetricRecord({"num-examples": 1, "calls": memory["calls"]})
    return Message(RecordDict({"arrays": ArrayRecord([w + step]), "metrics": metrics}),
                   reply_to=message)

@server.main()
def main(grid, context):
    if context.run_config["fault"] == "server":
        raise KeyError("lr")
    rounds = context.run_config["rounds"]
    seconds = 1 if context.run_config["fault"] == "hurry" else 3600
    result = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord([np.zeros(4)]), rounds, seconds)
    if result.arrays:
        calls = result.train_metrics_clientapp[rounds]["calls"]
        w = result.arrays.to_numpy_ndarrays()[0].tolist()
        print(json.dumps({"w": w, "calls": calls, "ray": "ray" in sys.modules}))
"""


@pytest.fixture(autouse=True)
def their_app():
    Path("app/theirs").mkdir(parents=True)
    Path("app/pyproject.toml").write_text(PROJECT)
    Path("app/theirs/__init__.py").touch()
    Path("app/theirs/app.py").write_text(APP)


def flower(*more, **options):
    return command("flower", "app", "--nodes", "4", *more, **options)


def test_run_config_mods_and_state_work_and_a_seed_fixes_the_run():
    config = ("-c", "rounds=3 step.size=2.0")
    first, again, other = (json.loads(flower(*config, "--seed", s).stdout) for s in "112")
    assert first["w"][0] == pytest.approx(3 * 2.0 * (0 + 1 + 2 + 3) / 4)
    assert (first["calls"], first["ray"]) == (pytest.approx(2 * 3), False)
    assert first == again
    assert all(a != b for a, b in zip(first["w"][1:], other["w"][1:]))


def test_each_node_has_its_config_and_a_timeout_cuts_off_the_slow_one_alone():
    given = ("pause=0.4 file='{id}.csv'", "1: pause=600")
    done = flower("-c", "fault='hurry'", *(f"--node-config={each}" for each in given))
    assert json.loads(done.stdout)["w"][0] == pytest.approx(2 * (0 + 2 + 3) / 3)
    assert "raised" not in done.stderr


@pytest.mark.parametrize(
    ("text", "message"), [("4: a=1", "the last is 3"), ("a=b c", "Cannot read")]
)
def test_a_bad_node_config_is_refused(capsys, text, message):
    assert main(["flower", "app", "--nodes", "4", "--node-config", text]) == 2
    assert message in capsys.readouterr().err


def test_a_breakpoint_stops_in_the_client_and_quitting_ends_the_run():
    done = flower("-c", "fault='breakpoint'", input="p index * 111\nq\n")
    assert "(Pdb) 111" in done.stdout
    assert done.returncode == (130 if sys.version_info < (3, 14) else 1)  # where pdb itself exits


@pytest.mark.parametrize(
    ("config", "status", "message"),
    [
        ("fault='one'", 0, "raised on 2 of 8 messages"),
        ("fault='all'", 1, "raised on every message: ValueError: no data"),
        ("fault='replies'", 1, "on every message: no disk"),
        ("fault='server'", 1, "The ServerApp raised KeyError"),
        ("round=1", 2, "Did you mean rounds"),
    ],
)
def test_failures_are_never_silent(config, status, message, capsys):
    assert main(["flower", "app", "--nodes", "4", "-c", config]) == status
    assert message in capsys.readouterr().err


def test_a_folder_without_an_app_is_refused(capsys):
    assert main(["flower", "absent", "--nodes", "4"]) == 2
    assert "Cannot read the Flower app" in capsys.readouterr().err


def test_the_example_app_gives_the_result_of_fedlab_run(capsys):
    assert main(["flower", str(EXAMPLE), "--nodes", "4"]) == 0
    shown = capsys.readouterr().out
    ours = fedlab.run("method=rfl", "partition=classes", "clients=4", "rounds=3", "engine=messages")
    assert float(shown.split()[-1]) == pytest.approx(ours.metrics["accuracy"], abs=1e-12)


LEGACY = """
import threading
import numpy as np
from flwr.client import ClientApp, NumPyClient
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg

class Old(NumPyClient):
    def fit(self, weights, config):
        assert threading.current_thread() is threading.main_thread()
        return [weights[0] + np.random.rand()], 1, {}

def server_fn(context):
    strategy = FedAvg(
        fraction_evaluate=0, min_fit_clients=4, min_available_clients=4,
        initial_parameters=ndarrays_to_parameters([np.zeros(1)]),
        evaluate_fn=lambda _, weights, __: print(weights[0][0]),
    )
    return ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=1))

client = ClientApp(client_fn=lambda context: Old().to_client())
server = ServerApp(server_fn=server_fn)
"""


def test_a_legacy_app_runs_its_clients_in_order_in_one_thread():
    Path("app/theirs/app.py").write_text(LEGACY)
    expected = np.random.RandomState(3).rand(4).mean()
    assert float(flower("--seed", "3").stdout.split()[-1]) == pytest.approx(expected)


def test_an_app_that_waits_for_more_nodes_is_told_so(capsys, monkeypatch):
    monkeypatch.setattr("flwr.serverapp.strategy.strategy_utils.sleep", lambda _: None)
    assert main(["flower", "app", "--nodes", "1"]) == 2
    assert "Raise --nodes" in capsys.readouterr().err
