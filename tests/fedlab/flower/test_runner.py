"""`fedlab flower` on apps that know nothing of fedlab."""

import json
import shutil
from pathlib import Path

import pytest

import fedlab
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
import json, os, random, sys
import numpy as np
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

def double(message, context, call_next):
    reply = call_next(message, context)
    reply.content["metrics"]["calls"] *= 2
    return reply

client, server = ClientApp(mods=[double]), ServerApp()

@client.train()
def train(message, context):
    fault, index = context.run_config["fault"], context.node_config["partition-id"]
    if fault == "all" or (fault == "one" and index == 0):
        raise ValueError("no data")
    if fault == "breakpoint" and index == 1:
        breakpoint()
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
    result = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord([np.zeros(4)]), rounds)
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


def test_a_breakpoint_stops_in_the_client_and_quitting_ends_the_run():
    done = flower("-c", "fault='breakpoint'", input="p index * 111\nq\n")
    assert "(Pdb) 111" in done.stdout
    assert done.returncode == 130


@pytest.mark.parametrize(
    ("config", "status", "message"),
    [
        ("fault='one'", 0, "raised on 2 of 8 messages"),
        ("fault='all'", 1, "raised on every message: ValueError: no data"),
        ("fault='server'", 1, "The ServerApp raised KeyError"),
        ("round=1", 2, "Did you mean rounds"),
    ],
)
def test_failures_are_never_silent(config, status, message):
    done = flower("-c", config)
    assert done.returncode == status
    assert message in done.stderr


def test_a_folder_without_an_app_is_refused():
    shutil.rmtree("app")
    done = flower()
    assert done.returncode == 2
    assert "Cannot read the Flower app" in done.stderr


def test_the_example_app_gives_the_result_of_fedlab_run():
    done = command("flower", str(EXAMPLE), "--nodes", "4")
    ours = fedlab.run("method=rfl", "partition=classes", "clients=4", "rounds=3", "engine=messages")
    assert float(done.stdout.split()[-1]) == pytest.approx(ours.metrics["accuracy"], abs=1e-12)
