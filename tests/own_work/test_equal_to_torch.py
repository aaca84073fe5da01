"""The weights equal those of an independent torch loop, on every engine."""

import os
from itertools import cycle, islice
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

import fedlab
from tests.helpers import assemble, cases, gap, rows_of
from tests.nodes import Network
from tests.own_work import work
from tests.own_work.reference import BCE, CASES, FILE, expected, fedavg, given, run, sgd_on


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_task_and_kind_of_code(case):
    wanted = expected(case).state_dict()
    assert gap(wanted, case.start().state_dict()) > 1e-3
    assert gap(run(*case.overrides()).state_dict(), wanted) < 1e-8


RARE = ("classification", "one_logit", "binary_masks", "overlapping_masks", "next_token")
RARE += ("weighted_loss", "branching_loss", "tuple_outputs", "custom_task")


@pytest.mark.parametrize("case", cases(CASES, *RARE))
def test_the_same_through_messages_and_on_nodes(case):
    wanted = expected(case).state_dict()
    Path("data").mkdir()
    for name in work.SITES:
        Path("data", f"{name}.npz").write_text(name)
    Network(*case.overrides()).run_on_server()
    for engine in ("local", "messages"):
        assert (
            gap(run(*case.overrides(), f"engine={engine}", f"out={engine}").state_dict(), wanted)
            < 1e-8
        )
    assert gap(load_file("served/model.safetensors"), wanted) < 1e-8
    scores = [rows_of(folder)[-1] for folder in ("local", "messages", "served")]
    assert scores[1] == pytest.approx(scores[0], abs=1e-8)
    assert scores[2] == pytest.approx(scores[0], abs=1e-8)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("weighted_loss", "batched (dense"),
        ("survival", "batched (dense"),
        ("two_inputs", "batched (vmap"),
        ("records", "batched (vmap"),
        ("tuple_outputs", "one client at a time"),
    ],
)
def test_what_can_be_batched_is(name, path):
    federation = assemble(*CASES[name].overrides())
    federation.train(1)
    assert federation.engine.paths[0].startswith(path)
    assert federation.engine.fallback is None


def test_a_loss_is_called_once_for_a_stack_and_not_at_all_if_it_is_the_usual_one():
    calls = []

    def usual(outputs, targets):
        calls.append(1)
        return F.cross_entropy(outputs, targets)

    x = torch.randn(20, 16, 5)
    data = {
        "data": [TensorDataset(own, (own[:, 0] > 0).long()) for own in x],
        "test": (x[0] + 1, torch.arange(16) % 2),
    }

    def count(loss):
        calls.clear()
        run("rounds=1", "eval.every=0", "workers=1", loss=loss, **data)
        before = len(calls)
        calls.clear()
        run("rounds=3", "eval.every=0", "workers=1", loss=loss, **data)
        return (len(calls) - before) / 2

    assert count(usual) == 0
    assert (
        count(lambda outputs, targets: 2 * usual(outputs, targets)) == 2
    )  # batches, of 20 clients


@pytest.mark.parametrize(
    ("data", "weights", "loss"),
    [
        ("classes", "[1,3,0.5]", work.weighted),
        ("masks", "[1,3,0.5]", work.weighted),
        ("labels", "[1,3,0.5]", nn.BCEWithLogitsLoss(pos_weight=work.weighted.weight)),
    ],
)
def test_class_weights(data, weights, loss):
    module = (work.convolutions if data == "masks" else work.dense)(None, 3).double()
    result = run(f"train.class_weights={weights}", model=module, **given(data))
    assert (
        gap(result.state_dict(), fedavg(module, given(data)["data"], sgd_on(loss)).state_dict())
        < 1e-8
    )


@pytest.mark.parametrize("data", ["classes", "labels"])
def test_balanced_weights_follow_each_clients_own_labels(data):
    from sklearn.utils import compute_class_weight

    def train(module, loader):
        y = torch.cat([y for _, y in loader])
        if data == "labels":
            loss = nn.BCEWithLogitsLoss(pos_weight=(1 - y).sum(0) / y.sum(0))
        else:
            weights = compute_class_weight("balanced", classes=y.unique().numpy(), y=y.numpy())
            loss = nn.CrossEntropyLoss(torch.from_numpy(weights))
        sgd_on(loss)(module, loader)

    module = work.dense(None, 3).double()
    result = run("train.class_weights=balanced", model=module, **given(data))
    assert gap(result.state_dict(), fedavg(module, given(data)["data"], train).state_dict()) < 1e-8


def test_clipping():
    module, data = work.dense(None, 3).double(), given("labels")
    clipped, free = (
        fedavg(module, data["data"], sgd_on(BCE, clip=c)).state_dict() for c in (0.2, None)
    )
    assert gap(run("train.clip=0.2", model=module, **data).state_dict(), clipped) < 1e-8
    assert gap(clipped, free) > 1e-3


def test_local_steps_go_on_through_the_samples_from_round_to_round():
    module, data, streams = work.dense(None, 3).double(), given("classes"), {}

    def train(own, loader):
        batches = streams.setdefault(id(loader.dataset), cycle(loader))
        sgd_on(F.cross_entropy)(own, islice(batches, 3))

    result = run("train.steps=3", "rounds=3", model=module, **data)
    assert gap(result.state_dict(), fedavg(module, data["data"], train, 3).state_dict()) < 1e-8


def test_shuffled_steps_that_fill_whole_epochs_are_those_epochs():
    keys = "train.shuffle=true", "clients=4", "data.max_train=120", "method=scaffold"
    by_steps, by_epochs = (run(*keys, key) for key in ("train.steps=12", "train.epochs=3"))
    assert gap(by_steps.state_dict(), by_epochs.state_dict()) < 1e-12


def test_pooled_is_ordinary_training_with_one_optimizer():
    module, data = work.dense(None, 3).double(), given("classes")
    result = run("method=pooled", "train.optimizer=adam", "rounds=3", model=module, **data)
    optimizer = torch.optim.Adam(module.parameters(), lr=0.003)
    for x, y in [*DataLoader(ConcatDataset(data["data"].values()), batch_size=8)] * 3:
        optimizer.zero_grad()
        F.cross_entropy(module(x), y).backward()
        optimizer.step()
    assert gap(result.state_dict(), module.state_dict()) < 1e-8


def test_pooled_and_federated_runs_share_their_test_set():
    pooled, federated = (
        run(f"method={m}", "partition=dirichlet").summary for m in ("pooled", "fedavg")
    )
    assert pooled["test_set"] == federated["test_set"]
    assert [c["test"] for c in pooled["clients"]] == [c["test"] for c in federated["clients"]]


@pytest.mark.parametrize("method", ["fedavg", "fedprox", "scaffold", "fedrep", "fedadam", "local"])
def test_a_plain_loop_under_a_method_equals_that_methods_own_training(method):
    keys = f"method={method}", "model=mlp", "train.shuffle=true", "rounds=3"
    ours = run(*keys, **given("classes"))
    theirs = run(*keys, local_update=work.sgd_loop, **given("classes"))
    assert gap(ours.state_dict("geneva"), theirs.state_dict("geneva")) < 1e-8
    assert "train_loss" in theirs.metrics


@pytest.mark.parametrize("method", ["fal", "fal_moreau", "fedproto", "fml", "rfl", "scaffold"])
def test_every_method_descends_the_users_loss(method):
    """Twice the loss at half the rate is the same step, where a method adds no term."""
    keys = {
        "fal": ["attack.eps=0.1", "attack.steps=2", "eval.attack=null"],
        "fal_moreau": ["attack.eps=0.1", "attack.steps=2", "eval.attack=null", "method.rho=0"],
        "fedproto": ["method.weight=0"],
        "fml": ["method.alpha=1"],
        "rfl": ["method.weight=0"],
    }.get(method, [])
    keys += [f"method={method}", "model=mlp"]
    usual = run(*keys, **given("classes"))
    doubled = run(
        *keys, "train.lr=0.05", loss=lambda o, y: 2 * F.cross_entropy(o, y), **given("classes")
    )
    assert gap(usual.state_dict("basel"), doubled.state_dict("basel")) < 1e-8


def test_a_random_loop_gives_the_same_bits_in_forked_processes_and_after_a_resume():
    keys = (
        *CASES["classification"].overrides(),
        f"train.update={FILE}:random_loop",
        "clients=20",
        "partition=iid",
    )
    straight = run(*keys, "workers=1", "rounds=3").state_dict()
    run(*keys, "workers=2", "out=forked")
    assert gap(fedlab.resume("forked", "rounds=3", quiet=True).state_dict(), straight) == 0
    assert (
        gap(
            run(*keys, "rounds=3", "workers=1", "seed=1", "partition.seed=0").state_dict(), straight
        )
        > 0
    )


def test_a_loop_from_a_file_does_run_in_other_processes():
    Path("own.py").write_text(
        "import os\ndef train(model, loader):\n    open(f'{os.getpid()}.pid', 'w').close()\n"
        "    model[1].bias.data += 1\n"
    )
    run("train.update=own.py:train", "workers=2")
    pids = {int(path.stem) for path in Path().glob("*.pid")}
    assert pids
    assert os.getpid() not in pids
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize(
    "name", cases(["survival", "batch_wide_loss", "loop"], "batch_wide_loss", "loop")
)
def test_the_contracts_hold(name):
    keys = [
        key for key in CASES[name].overrides() if not key.startswith(("dtype", "train.shuffle"))
    ]
    assert set(fedlab.check(*keys, "method=fedprox").values()) == {None}
