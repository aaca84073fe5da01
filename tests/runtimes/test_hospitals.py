"""Sites that keep their defaults and their keys, each in a network namespace with its own disk."""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file

import fedlab
from tests.helpers import command, gap, rows_of
from tests.machines import Machine, can_isolate, wait_for
from tests.nodes import NAMES, Network, is_training, require_same_run

pytestmark = [
    pytest.mark.matrix,
    pytest.mark.skipif(not can_isolate(), reason="needs network namespaces and iproute2"),
]
KEYS = ("data=file", "data.label=ill", "dtype=float64", "data.schema=schema.yaml")
SCHEMA = "classes: [ill, well]\ncolumns: {age: {range: [18, 100]}, dose: {range: [0, 9]}}"
PLANTED = ("xq_status", "zebrafever", "7654321")
MODEL = """import pathlib, torch
pathlib.Path("ran.txt").touch()
def build(shape, classes):
    return torch.nn.Linear(shape[0], classes)
"""


def table(seed):
    rng = np.random.default_rng(seed)
    age = rng.integers(20, 90, 150)
    columns = {"age": age, "dose": rng.uniform(0, 9, 150).round(2)}
    columns |= {"ill": np.where(age + rng.normal(0, 9, 150) > 55, "ill", "well")}
    columns |= {"xq_status": rng.choice(["zebrafever", "7654321"], 150)}
    return pd.DataFrame(columns)


class Lab:
    def __init__(self, stack, **link):
        self._stack, self._link, self.machines = stack, link, {}
        Path("data").mkdir()
        command("federation", "init", "fed", "--host", "10.77.0.1", "--nodes", "0")
        self._switch = stack.enter_context(Machine("switch"))
        for name in ("server", "operator"):
            shutil.move(Path("fed", name), self._machine(name).folder)
        self.operator, self.out = self.machines["operator"], Path("disks/operator/run")
        for folder in (Path(), self.operator.folder):
            (folder / "schema.yaml").write_text(SCHEMA)
        self.federation("server", "up")
        for name in NAMES:
            self.join(name)

    def _machine(self, name, **link):
        machine = self._stack.enter_context(Machine(Path("disks", name), self._switch, disk=True))
        machine.plug_into(self._switch, f"10.77.0.{len(self.machines) + 1}", **link)
        return self.machines.setdefault(name, machine)

    def federation(self, name, action, *more):
        return self.machines[name].check("fedlab", "federation", action, name, *more)

    def join(self, name):
        rows, disk = table(len(self.machines)), self._machine(name, **self._link).folder
        rows.to_csv(disk / f"{name}.csv", index=False)
        rows.drop(columns="xq_status").to_csv(f"data/{name}.csv", index=False)  # for comparison
        shutil.copy("fed/invitation.json", disk)
        self.federation(name, "join", "invitation.json", "--data", f"{name}.csv")
        (disk / name / "policy.yaml").write_text("columns: [age, dose, ill]\n")
        shutil.copy(disk / name / f"{name}.pub", "disks/server")
        self.federation("server", "add", f"{name}.pub")
        self.federation(name, "up")

    def start(self, *keys, out="run"):
        deploy = ("engine=deploy", "deploy.federation=operator", f"out={out}")
        return self.operator.start("fedlab", "run", *deploy, *keys)

    def log_of(self, name):
        return Path("disks", name, name, "flower.log").read_text()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def test_code_waits_for_its_approvals_and_nothing_planted_leaves_a_site(stack):
    lab = Lab(stack)
    (lab.operator.folder / "net.py").write_text(MODEL)
    process = lab.start(*KEYS[:-1], "rounds=2", "model=custom", "model.factory=net.py:build")
    wait_for(lambda: process.log.read_text().count("It waits until its owner") == 3)
    digest = re.search(r"digest (\w+)", process.log.read_text())[1]
    for name in NAMES:
        assert f"{name}: It waits" in lab.federation("operator", "status")
        assert f"{digest}  WAITING  model.factory runs" in lab.federation(name, "status")
        assert "| def build" in lab.federation(name, "review")
        assert not list(Path("disks", name).rglob("ran.txt"))
        lab.federation(name, "approve", digest)
    assert process.wait(300) == 0, process.log.read_text()
    assert Path("disks/basel/basel/ran.txt").exists()
    assert "fedavg, completed after round 2" in lab.federation("operator", "status")
    assert f"fedavg, content {digest}, 2 rounds" in lab.federation("basel", "audit")
    files = [p for name in ("server", "operator") for p in Path("disks", name).rglob("*")]
    files += [Path("disks", name, name, "audit.jsonl") for name in NAMES]  # all that was sent
    away = b" ".join(file.read_bytes() for file in files if file.is_file())
    assert b"dose" in away
    assert not [each for each in PLANTED if each.encode() in away]
    assert not list(Path("disks/server/server").rglob("spool/*"))


def test_sites_come_and_go_while_the_server_runs(stack):
    lab = Lab(stack)
    assert lab.start(*KEYS, "rounds=1", out="before").wait(200) == 0
    lab.join("aarau")  # which sorts first, and so moves every other site's number
    assert lab.operator.run("fedlab", "resume", "before", "rounds=2")[0] == 0
    assert [row["bytes_up"] for row in rows_of("disks/operator/before")][1:] == [
        rows_of("disks/operator/before")[0]["bytes_up"]
    ]
    lab.federation("server", "remove", "geneva")
    Path("data/geneva.csv").unlink()
    fedlab.run(*KEYS, "data.path=data", "rounds=2", "out=local")
    process = lab.start(*KEYS, "rounds=2")
    assert process.wait(200) == 0, process.log.read_text()
    assert gap(*(load_file(run / "model.safetensors") for run in (Path("local"), lab.out))) < 1e-8


@pytest.mark.parametrize("step", range(4), ids=["train", "share", "mask", "unmask"])
def test_a_secure_sum_is_the_plain_mean_with_a_node_killed_at_each_step(stack, step):
    lab, plain = Lab(stack), Network(*KEYS, "rounds=1", "deploy.wait=0.1", guarded=True)
    for name in NAMES:
        plain.configs[name]["data-path"] = f"data/{name}.csv"

    def on_message(name, message):
        if name == "geneva" and (
            message.metadata.message_type == "evaluate" or (is_training(message, 1) and step < 3)
        ):
            plain.offline.add(name)
            return "lose"
        return None

    plain.on_message = on_message
    plain.run_on_server()
    process = lab.start(*KEYS, "rounds=1", "aggregator=secure", "round.deadline=15")
    wait_for(
        lambda: len(re.findall("Receiving: (train|query.secure)", lab.log_of("geneva"))) > step
    )
    lab.machines["geneva"].cut_power()
    assert len(re.findall("Sending: (train|query.secure)", lab.log_of("geneva"))) == step
    assert process.wait(300) == 0, process.log.read_text()
    assert gap(*(load_file(run / "model.safetensors") for run in (Path("served"), lab.out))) < 1e-8


@pytest.mark.skipif(not Path("/dev/net/tun").exists(), reason="needs TAP devices")
def test_a_run_over_slow_and_lossy_links_equals_the_local_run(stack):
    lab = Lab(stack, delay=0.1, loss=0.01)
    for name in NAMES:
        Path("disks", name, name, "policy.yaml").write_text(
            "{columns: [age, dose, ill], min_rows: 1}"
        )
    keys = (*KEYS, "rounds=3", "round.quorum=3")
    fedlab.run(*keys, "data.path=data", "out=local")
    process = lab.start(*keys)
    assert process.wait(500) == 0, process.log.read_text()
    require_same_run("local", lab.out)
    assert all("lost" in lab.machines[name].link.log.read_text() for name in NAMES)
    assert min(row["seconds"] for row in rows_of(lab.out, drop=())) > 4 * 0.2
