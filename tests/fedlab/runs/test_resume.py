import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fedlab
from centralized.multitask import data
from fedlab.jobs.federated import checkpointing
from fedlab.jobs.federated.checkpointing import CheckpointWriter
from fedlab.rounds import federation
from fedlab.rounds.federation import Federation
from tests.helpers import (
    COMMAND,
    OTHER_METHODS,
    ZOO,
    blobs,
    cases,
    command,
    contents,
    rows_of,
    saved,
)

pytestmark = pytest.mark.usefixtures("no_charts")
STATEFUL = ("method=rfl", "method.server_steps=3", "train.momentum=0.5", "fraction=0.5")


def assert_same_run(folder, reference):
    assert rows_of(folder) == rows_of(reference)
    for pattern in ("model.safetensors", "client-*", "rules.*"):
        assert contents(folder, pattern) == contents(reference, pattern)
    assert json.loads(Path(folder, "summary.json").read_text())["status"] == "completed"
    assert not contents(folder, "*.partial")


def start_and_wait(*arguments, folder, rounds):
    process = subprocess.Popen([COMMAND, *arguments], stderr=subprocess.PIPE, text=True)
    metrics, give_up = Path(folder, "metrics.jsonl"), time.monotonic() + 120
    while not metrics.exists() or metrics.read_bytes().count(b"\n") < rounds:
        assert process.poll() is None
        assert time.monotonic() < give_up
        time.sleep(0.002)
    return process


@pytest.mark.parametrize("method", [["method=fedadam"], STATEFUL])
@pytest.mark.matrix
def test_sigkill_twice_and_resume(method):
    keys = (*method, *saved(blobs([40] * 6)), "rounds=60")
    fedlab.run(*keys, "out=straight")
    for arguments, rounds in ((["run", *keys, "out=killed"], 3), (["resume", "killed"], 20)):
        process = start_and_wait(*arguments, folder="killed", rounds=rounds)
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    fedlab.resume("killed")
    assert_same_run("killed", "straight")


def test_a_kill_at_any_file_operation_leaves_a_run_that_resumes(monkeypatch):
    """A kill keeps what the operating system has been given, so a copy made then is the same."""
    monkeypatch.setattr("fedlab.jobs.federated.job.write_report", lambda *_: "")  # for speed
    save = CheckpointWriter.save  # a copy takes time, in which another thread must not write
    monkeypatch.setattr(CheckpointWriter, "save", lambda self, n: (save(self, n), self.wait()))
    keys = (*STATEFUL, "model=mlp", *saved(blobs([9] * 4)), "rounds=3", "states.memory_mb=0.012")
    keys += ("workers=1",)
    copies, watching = [], [True]

    def copy_folder(event, arguments):
        touches_run = event in ("open", "os.rename", "os.remove", "os.mkdir")
        if watching and touches_run and "the-run" in str(arguments[0]):
            watching.clear()
            if Path("the-run").exists():
                copies.append(shutil.copytree("the-run", f"copy-{len(copies)}"))
            watching.append(True)

    sys.addaudithook(copy_folder)
    try:
        fedlab.run(*keys, "out=the-run")
    finally:
        watching.clear()

    assert len(copies) > 40
    for folder in copies:
        if Path(folder, "config.yaml").exists():
            fedlab.resume(folder)
        else:  # killed before it was a run: the same command starts it
            fedlab.run(*keys, f"out={folder}")
        assert_same_run(folder, "the-run")


def test_rows_after_the_checkpoint_are_replaced_even_if_torn():
    fedlab.run("rounds=4", "out=straight")
    fedlab.run("rounds=2", "out=run")
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"round": 3, "accuracy": 1}\n{"round": 4, "acc')
    fedlab.resume("run", "rounds=4")
    assert_same_run("run", "straight")


@pytest.mark.parametrize("kind", cases({"int": signal.SIGINT, "term": signal.SIGTERM}, "term"))
def test_ctrl_c_keeps_the_round_in_progress_even_without_checkpoints(kind):
    keys = (*STATEFUL, *saved(blobs([40] * 6)), "checkpoint.every=0")
    process = start_and_wait("run", *keys, "rounds=100000", "out=my run", folder="my run", rounds=2)
    process.send_signal(kind)
    _, log = process.communicate(timeout=120)
    assert process.returncode == 130
    assert "fedlab resume 'my run'" in log
    assert "Traceback" not in log
    done = len(rows_of("my run"))
    assert json.loads(Path("my run/summary.json").read_text())["status"] == "interrupted"
    assert Path(f"my run/checkpoint/round-{done:06d}.safetensors").exists()
    fedlab.resume("my run", f"rounds={done + 2}")
    fedlab.run(*keys, f"rounds={done + 2}", "out=straight")
    assert_same_run("my run", "straight")


def test_a_second_ctrl_c_stops_within_the_round_and_the_run_resumes(monkeypatch):
    from clients.local import LocalClient

    keys = ("method=local", *saved(blobs([9] * 4)), "rounds=4", "workers=1")
    fedlab.run(*keys, "out=straight")
    train = LocalClient.train

    def impatient(self, cohort, received, state):
        if cohort.round == 3 and 2 in cohort.clients:  # two clients have new states by now
            for _ in range(2):
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.05)
        return train(self, cohort, received, state)

    with monkeypatch.context() as patch:
        patch.setattr(LocalClient, "train", impatient)
        with pytest.raises(KeyboardInterrupt):
            fedlab.run(*keys, "out=run")
    assert len(rows_of("run")) == 2
    fedlab.resume("run")
    assert_same_run("run", "straight")


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda: None, ["train.lr=1"], "train.lr cannot change"),
        (lambda: None, ["round=5"], r"Did you mean rounds\?"),
        (lambda: None, ["rounds=1"], "already done 2"),
        (lambda: edit("run/config.yaml", "lr: 0.1", "lr: 0.2"), [], r"train\.lr was 0\.1"),
        (lambda: edit("run/summary.json", '"format": 2', '"format": 3'), [], "newer fedlab"),
        (lambda: saved(blobs([9, 9], seed=1)), [], "data is not the same"),
        (lambda: Path("data.npz").unlink(), [], "no such file"),
        (lambda: edit("model.py", "12", "13"), [], "other names or shapes"),
        (lambda: edit("model.py", "torch.tanh", "torch.relu"), [], "no longer computes"),
        (lambda: Path("run/config.yaml").unlink(), [], "holds no run"),
    ],
)
def test_a_resume_that_would_be_another_experiment_is_refused(change, keys, message):
    shutil.copy(ZOO, "model.py")
    model = ("model=custom", "model.factory=model.py:Handwritten")
    fedlab.run(*saved(blobs([9, 9])), *model, "rounds=2", "out=run")
    change()
    before = contents("run")
    with pytest.raises(fedlab.InputError, match=message):
        fedlab.resume("run", "rounds=3", *keys)
    assert contents("run") == before


def test_a_run_and_its_data_can_move():
    arrays = blobs([9, 9])
    fedlab.run(*saved(arrays), "rounds=3", "out=straight")
    fedlab.run(*saved(arrays), "rounds=2", "out=run")
    Path("data.npz").unlink()
    np.savez_compressed("moved.npz", **arrays)
    fedlab.resume(Path("run").rename("elsewhere"), "rounds=3", "data.path=moved.npz")
    assert_same_run("elsewhere", "straight")


def test_resuming_a_complete_run_changes_nothing():
    first = fedlab.run("rounds=2", "out=run")
    before = contents("run")
    assert fedlab.resume("run") == first
    assert command("resume", "run").returncode == 0
    assert contents("run") == before


def test_generated_data_may_differ_by_rounding_and_by_no_more(monkeypatch):
    fedlab.run(*OTHER_METHODS["multitask"], "dtype=float64", "rounds=2", "out=run")
    truth = data.planted_coefficients
    monkeypatch.setattr(
        data, "planted_coefficients", lambda config: truth(config) * [[1.1], *[[1]] * 5]
    )
    with pytest.raises(fedlab.InputError, match="data is not the same"):
        fedlab.resume("run", "rounds=3")
    monkeypatch.setattr(data, "planted_coefficients", lambda config: truth(config) * (1 + 1e-14))
    assert "differs by rounding" in " ".join(fedlab.resume("run", "rounds=3").summary["notes"])


@pytest.mark.parametrize(
    "change",
    [
        lambda x, y: x[777].zero_(),
        lambda x, y: x.mul_(0.999),
        lambda x, y: y[777:778].add_(1).fmod_(10),
    ],
    ids=["one sample", "the scale", "one label"],
)
def test_built_in_data_that_has_changed_is_refused(change, monkeypatch):
    fedlab.run("model=linear", "rounds=1", "out=run")
    load = federation.load_data

    def changed(config):
        train = (data := load(config)).splits["train"]
        change(train.x, train.y)
        return data

    monkeypatch.setattr(federation, "load_data", changed)
    with pytest.raises(fedlab.InputError, match="data is not the same"):
        fedlab.resume("run", "rounds=2")


def test_the_least_edit_of_a_users_file_is_other_data():
    arrays = blobs([9, 9])
    fedlab.run(*saved(arrays), "dtype=float64", "rounds=1", "out=run")
    arrays["x"][0, 0] += 1e-12
    saved(arrays)
    with pytest.raises(fedlab.InputError, match="data is not the same"):
        fedlab.resume("run", "rounds=2")


def test_by_default_a_checkpoint_follows_the_first_round_the_last_and_each_second(monkeypatch):
    saved, save, now = [], CheckpointWriter.save, [0.0]

    def timed_round(self, server_round):
        now[0] += 0.3
        return train(self, server_round)

    train = Federation.train
    monkeypatch.setattr("fedlab.config.schema.CHECKPOINT_SECONDS", 1)
    monkeypatch.setattr(checkpointing, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(Federation, "train", timed_round)
    monkeypatch.setattr(CheckpointWriter, "save", lambda *a: (saved.append(a[1]), save(*a)))
    fedlab.run("method=scaffold", "rounds=11", "eval.every=0", "out=run")
    assert saved == [1, 5, 9, 11]
    whole = rows_of("run"), Path("run/model.safetensors").read_bytes()
    for name in ("checkpoint/round-000011.safetensors", "model.safetensors", "summary.json"):
        Path("run", name).unlink()
    fedlab.resume("run")
    assert (rows_of("run"), Path("run/model.safetensors").read_bytes()) == whole
