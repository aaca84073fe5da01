import json
from pathlib import Path

import numpy as np
import pytest
import torch

import fedlab
from clients.fedavg import FedAvgClient
from clients.local import LocalClient
from fedlab.method.lookup import Method
from fedlab.runs.checkpoints import Checkpoints
from strategies.fedavg import FedAvg
from strategies.local import Local
from tests.helpers import assemble, blobs, command, custom, gap, rows_of, saved, trained
from tests.zoo import Temperamental

engines = pytest.mark.parametrize("engine", ["engine=local", "engine=messages"])
SIZES = [10, 30, 12, 14]
EXACT = ("dtype=float64", "train.batch_size=null")


def with_signals(**signals):
    arrays = blobs(SIZES)
    for client, signal in signals.items():
        arrays["x"][arrays["client"] == int(client[1:]), 0] = signal
    return [*saved(arrays), *custom("Temperamental"), *EXACT]


def survivors_alone(clients, *keys):
    arrays = blobs(SIZES)
    keep = np.isin(arrays["client"], clients)
    arrays |= {name: arrays[name][keep] for name in ("x", "y", "client")}
    return trained(*saved(arrays, "survivors.npz"), *keys, *EXACT, rounds=1).strategy.model


@engines
def test_one_client_raises_and_one_hangs(engine):
    from safetensors.torch import load_file

    keys = with_signals(c2=Temperamental.RAISE, c3=Temperamental.HANG)
    keys += ["round.quorum=2"]
    done = command("run", *keys, engine, "round.deadline=4", "workers=2", "rounds=1", "out=run")
    assert done.returncode == 0, done.stderr
    assert "client 2: OSError: the disk is on fire" in done.stderr
    assert "client 3: no reply before the deadline" in done.stderr
    assert "Traceback" in Path("run/run.log").read_text()
    assert "Traceback" not in done.stderr
    assert rows_of("run")[0]["failed_clients"] == 2
    expected = survivors_alone([0, 1], *custom("Temperamental"))
    assert gap(load_file("run/model.safetensors"), expected) < 1e-12


def test_total_failure_ends_with_status_one():
    signals = {f"c{c}": (Temperamental.RAISE, Temperamental.HANG)[c % 2] for c in range(4)}
    done = command("run", *with_signals(**signals), "round.deadline=1", "workers=4", "out=run")
    assert done.returncode == 1
    assert "Round 1, train: 0 usable replies, 3 needed" in done.stderr
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"


@engines
def test_too_few_replies_for_the_quorum(engine):
    with pytest.raises(fedlab.RunError, match=r"3 usable replies, 4 needed \(client 1: NaN"):
        fedlab.run(*with_signals(c1=Temperamental.NAN), engine, "round.quorum=4")


@engines
def test_one_client_that_raises_does_not_take_its_stack_with_it(engine):
    class Fussy(FedAvgClient):
        def train(self, cohort, received, state):
            if 2 in cohort.clients:
                raise ValueError("not today")
            return super().train(cohort, received, state)

    federation = assemble(*saved(blobs(SIZES)), *EXACT, engine, method=Method(FedAvg, Fussy))
    assert federation.train(1)["failed_clients"] == 1
    assert gap(federation.strategy.model, survivors_alone([0, 1, 3])) < 1e-12


def poisoned(client_class, part):
    class Poisoned(client_class):
        def train(self, cohort, received, state):
            update = super().train(cohort, received, state)
            if cohort.round == 3:
                next(iter(getattr(update, part).values()))[cohort.clients == 1] = torch.nan
            return update

    return Poisoned


@engines
def test_nan_in_a_reply_is_refused_and_named(engine, caplog):
    method = Method(FedAvg, poisoned(FedAvgClient, "arrays"))
    federation = assemble(*saved(blobs([8] * 5)), engine, method=method)
    assert [federation.train(r).get("failed_clients") for r in range(1, 5)] == [None, None, 1, None]
    assert "Round 3, train: left out client 1: NaN or infinity" in caplog.text
    assert all(weight.isfinite().all() for weight in federation.strategy.model.values())


@engines
def test_a_refused_reply_leaves_the_clients_state_as_it_was(engine):
    keys = ("method=local", "model=mlp", *saved(blobs([8] * 3)), engine)
    federation = assemble(*keys, method=Method(Local, poisoned(LocalClient, "state")))
    for server_round in range(1, 5):
        federation.train(server_round)
    skipping, full = trained(*keys, rounds=2), trained(*keys, rounds=4)
    skipping.train(4)
    models = dict(federation.personal_models())
    assert gap(models[1], dict(skipping.personal_models())[1]) == 0
    assert gap(models[2], dict(full.personal_models())[2]) == 0


def test_divergence_stops_the_run_and_the_last_good_checkpoint_survives():
    keys = ("train.lr=1e6", "train.batch_size=null", "model.hidden=[16,16]", "train.weight_decay=1")
    with pytest.raises(fedlab.RunError, match=r"Round \d+, .*clients 0, 1, .*NaN.*lower train\.lr"):
        fedlab.run(*keys, "out=run")
    checkpoint = Checkpoints(Path("run")).latest()
    assert checkpoint.round == len(rows_of("run")) >= 1
    assert all(value.isfinite().all() for value in checkpoint.tensors.values())
    assert "NaN or infinity" in Path("run/report.html").read_text()
    assert not Path("run/model.safetensors").exists()
