"""FedAsync and FedBuff in simulated time, against a plain event loop."""

import copy
import heapq
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

import fedlab
from fedlab import InputError, RunError
from tests.helpers import (
    assemble,
    blobs,
    contents,
    custom,
    gap,
    module_of,
    rows_of,
    samples_of,
    saved,
    trained,
)
from tests.timing.test_clock import SIZES, clock

pytestmark = pytest.mark.usefixtures("no_charts")
SECONDS = (1.0, 2.37, 0.61, 5.13, 1.79, 3.31)
DAMPING = {
    "polynomial": lambda age: (1 + age) ** -0.5,
    "hinge": lambda age: 1 if age <= 4 else 1 / (10 * (age - 4) + 1),
    "constant": lambda age: 1,
}
OWN = """
from clients.{0} import {1}
from fedlab.methods import Method
from strategies.fedbuff import FedBuff

def build():
    return Method(FedBuff, {1})
"""


@pytest.fixture
def data():
    return [*saved(blobs(SIZES)), "dtype=float64", "train.batch_size=null"]


def own(module, client):
    Path("own.py").write_text(OWN.format(module, client))
    return "method=custom", "method.factory=own.py:build"


def plain_loop(run, rounds, buffer, damping, step):
    """All clients work, and each waits for the server's step once it has replied."""
    model, queue, idle, now, rows = module_of(run), [], range(6), 0.0, []
    for version in range(rounds):
        for client in idle:
            local, (x, y) = copy.deepcopy(model), samples_of(run, client)
            F.cross_entropy(local(x), y).backward()
            torch.optim.SGD(local.parameters(), 0.1).step()
            heapq.heappush(
                queue, (now + SECONDS[client], client, version, copy.deepcopy(model), local)
            )
        arrived = [heapq.heappop(queue) for _ in range(buffer)]
        now, idle = arrived[-1][0], [task[1] for task in arrived]
        with torch.no_grad():
            for name, w in model.state_dict().items():
                w += (
                    sum(
                        damping(version - old)
                        * step(w, start.state_dict()[name], end.state_dict()[name])
                        for _, _, old, start, end in arrived
                    )
                    / buffer
                )
        rows.append((now, sum(version - task[2] for task in arrived) / buffer))
    return model.state_dict(), rows


@pytest.mark.parametrize("staleness", DAMPING)
@pytest.mark.parametrize(
    ("keys", "buffer", "step"),
    [
        ("method=fedbuff method.buffer=2 method.server_lr=1.5", 2, lambda _, w, v: 1.5 * (v - w)),
        ("method=fedasync method.mu=0", 1, lambda w, _, v: 0.6 * (v - w)),
    ],
)
def test_it_equals_a_plain_event_loop(data, keys, buffer, step, staleness):
    devices = clock([f"{c},{s / n!r},1e15,1e15" for c, (s, n) in enumerate(zip(SECONDS, SIZES))])
    run = assemble(*data, *devices, *keys.split(), f"method.staleness={staleness}")
    weights, expected = plain_loop(run, 25, buffer, DAMPING[staleness], step)
    rows = [run.train(server_round) for server_round in range(1, 26)]
    assert gap(run.strategy.model, weights) < 1e-12
    for row, (now, age) in zip(rows, expected):
        assert (row["simulated_seconds"], row["staleness"]) == pytest.approx((now, age))
    assert max(row["staleness"] for row in rows) > 4


def test_a_buffer_of_everyone_is_fedavg_on_equal_clients():
    data = (*saved(blobs([10] * 5)), "dtype=float64", "train.batch_size=4", "compression=topk")
    buffered = trained(*data, "method=fedbuff", "method.buffer=5", "clock=institutions", rounds=3)
    assert gap(buffered.strategy.model, trained(*data, rounds=3).strategy.model) < 1e-12


def test_a_round_trains_one_stack_and_the_queue_follows_the_concurrency(monkeypatch):
    keys = ("method=fedbuff", "method.concurrency=8", "method.buffer=4", "clock=phones")
    run, stacks = trained(*saved(blobs([4] * 300)), *keys, rounds=1), []
    train = run.client.train
    monkeypatch.setattr(run.client, "train", lambda c, *a: stacks.append(len(c)) or train(c, *a))
    for server_round in range(2, 42):
        run.train(server_round)
        assert len(run.snapshot()["scheduler/arrays/1.weight"]) == 7
    assert stacks == [4] * 40


@pytest.mark.parametrize(
    "keys",
    [
        "method=fedasync clock=phones clock.period=9 faults.dropout=0.2",
        "method=fedbuff clock=phones round.deadline=0.7 train.client_momentum=0.5",
        "method=fedbuff aggregator=centered_clipping faults.clients=1 faults.kind=adaptive_alie",
    ],
)
def test_a_resume_gives_the_same_bits(data, keys):
    fedlab.run(*data, *keys.split(), "rounds=15", "eval.every=1", "out=straight")
    fedlab.run(*data, *keys.split(), "rounds=6", "eval.every=1", "out=resumed")
    fedlab.resume("resumed", "rounds=15", "workers=3")
    assert rows_of("resumed") == rows_of("straight")
    assert contents("resumed", "*15.safetensors") == contents("straight", "*15.safetensors")


@pytest.mark.parametrize("client", ["fedper.FedPerClient", "fal.FALClient"])
def test_other_averaging_clients_keep_the_contracts(client):
    keys = (*own(*client.split(".")), "clock=institutions", "attack.eps=0.05", "eval.attack=null")
    assert set(fedlab.check(*keys, *saved(blobs(SIZES))).values()) == {None}


def test_a_clients_state_changes_when_its_reply_arrives(data):
    run = assemble(*data, *own("fedper", "FedPerClient"), *clock(), "method.buffer=2")
    before = run.snapshot()["clients/0/3.weight"]
    run.train(1)
    changed = (run.snapshot()["clients/0/3.weight"] != before).flatten(1).any(1)
    assert changed.nonzero().flatten().tolist() == [2, 5]


def test_batch_norms_variance_moves_to_the_clients_own_and_never_beyond():
    keys = ("method=fedbuff", "method.buffer=1", "method.server_lr=2", "train.lr=0.01")
    run = trained(*saved(blobs([20] * 4)), *custom("batch_norm"), *keys, "dtype=float64", rounds=3)
    name = next(name for name in run.strategy.model if name.endswith("running_var"))
    own = run.snapshot()[f"scheduler/arrays/{name}"][-1]  # of the last client, now 3 steps old
    expected = run.strategy.model[name].lerp(own, (1 + 3) ** -0.5)
    assert run.train(4)["staleness"] == 3
    assert (own > 0).all()
    assert run.strategy.model[name] == pytest.approx(expected)


def test_a_client_that_fails_is_left_out_and_a_run_that_diverges_stops(data, monkeypatch):
    run = assemble(*data, "method=fedasync")
    train = run.client.train
    monkeypatch.setattr(
        run.client, "train", lambda c, *a: 1 / 0 if 1 in c.clients else train(c, *a)
    )
    assert sum(run.train(n).get("failed_clients", 0) for n in range(1, 25)) >= 4
    assert run.scheduler.timeline.counts.tolist() == [[0, 4], [4, 0], *[[0, 4]] * 4]
    with pytest.raises(RunError, match="NaN or infinity"):
        trained(*data, "method=fedasync", "train.lr=1e150", rounds=60)


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ("privacy=dp", InputError, "those that reply first"),
        ("method.buffer=11", InputError, "there are 10"),
        ("round.quorum=2", InputError, "waits for no cohort"),
        ("aggregator=bulyan", InputError, "needs 7 clients in a round, and there are 5"),
        ("method.buffer=1 aggregator=median", InputError, "needs 3 of them"),
        ("method.buffer=2 faults.kind=ipm faults.clients=2", InputError, "needs 3 of them"),
        ("model=mixed", InputError, "one architecture"),
        ("clock=phones round.deadline=0.001", RunError, "Too few clients finish"),
    ],
)
def test_what_does_not_fit_is_refused(keys, error, message):
    with pytest.raises(error, match=message):
        trained("method=fedbuff", *keys.split(), rounds=1)


def test_a_client_that_sends_no_weights_is_refused_with_the_reason():
    with pytest.raises(RunError, match=r"refused.*weight"):
        trained(*own("local", "LocalClient"), rounds=1)


def test_the_summary_is_of_the_whole_run_even_if_an_earlier_round_is_kept(data):
    keys = ("method=fedbuff", *clock(), "data.validation=0.3", "stop.patience=2", "eval.every=1")
    result = fedlab.run(*data, *keys, "train.lr=3")
    rows, summary = result.history, result.summary
    assert summary["best_round"] < len(rows)
    assert result.metrics["simulated_seconds"] == rows[-1]["simulated_seconds"]
    assert result.metrics["mean_staleness"] == pytest.approx(
        sum(r["staleness"] for r in rows) / len(rows)
    )
    assert sum(client["updates"] for client in summary["clients"]) == 3 * len(rows)
