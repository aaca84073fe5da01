"""Whole local trainings in the kernels, against torch's optimizers on the plain module."""

import os
import shutil
import subprocess
import sys
import threading
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import fedlab
from fedlab.data.federated import FederatedData, Shards
from fedlab.models.dropout import StreamedDropout
from fedlab.pieces.averaging import _summed_change
from fedlab.stacking.choose import choose_network
from fedlab.stacking.kernels import library, program
from fedlab.stacking.kernels.library import Library, library_for
from fedlab.training.attacks import Attack
from fedlab.training.cohort import Cohort
from fedlab.training.compiled_attack import compiled_attack
from fedlab.training.compiled_fit import CompiledFit
from fedlab.training.fit import training_batches
from fedlab.training.losses import wrong_log_odds
from fedlab.training.objective import Objective
from fedlab.training.optimizers import LocalOptimizer, initial_optimizer_state
from tests.fedlab.stacking.chains import convolutions, dense_layers, images
from tests.fedlab.stacking.test_chain import architecture_of
from tests.helpers import assemble, gap, trained

ROOT = Path(__file__).parents[3]
OPTIMIZERS = [("sgd", 0.0), ("sgd", 0.0), ("sgd", 0.9), ("adam", 0.0)]


@st.composite
def trainings(draw):
    optimizer, momentum = draw(st.sampled_from(OPTIMIZERS))
    return SimpleNamespace(
        optimizer=optimizer,
        momentum=momentum,
        lr=0.001,  # at which no random regression diverges
        weight_decay=draw(st.sampled_from([0.0, 0.3])),
        clip=draw(st.sampled_from([None, None, 0.5])),
        batch_size=draw(st.sampled_from([1, 4, 13, None])),
        steps=draw(st.sampled_from([None, None, 2])),
        shuffle=draw(st.booleans()),
        has_two_time_scales=False,
    )


def plain_loop(module, cohort, options, loss, terms, trained):
    """Return one client's mean loss and its summed gradients. It trains `module` in place."""
    parameters = {name: w for name, w in module.named_parameters() if name in trained}
    keys = {"lr": options.lr, "weight_decay": options.weight_decay}
    make = torch.optim.Adam if options.optimizer == "adam" else torch.optim.SGD
    optimizer = make(parameters.values(), **keys, **({"momentum": 0.9} if options.momentum else {}))
    total, seen, sums = 0.0, 0, {name: torch.zeros_like(w) for name, w in parameters.items()}
    for batch in training_batches(cohort, options, range(2)):
        optimizer.zero_grad()
        with StreamedDropout(batch.rng):
            value = loss(module.train()(batch.x[0]), batch.y[0])
        value.backward()
        for name, weight in parameters.items():
            sums[name] += weight.grad
            if "pull" in terms:
                weight.grad += 0.7 * (weight.detach() - terms["pull"][name])
            if "slopes" in terms:
                weight.grad += terms["slopes"][name][cohort.clients[0]]
        if options.clip:
            nn.utils.clip_grad_norm_(parameters.values(), options.clip)
        optimizer.step()
        total, seen = total + value.item() * batch.y.numel(), seen + batch.y.numel()
    return total / max(seen, 1), sums


def require_the_plain_loops_result(data, module, shape, outputs):
    torch.manual_seed(0)
    module.double()(torch.zeros(2, *shape).double())
    architecture, options = architecture_of(module, shape, outputs), data.draw(trainings())
    sizes = np.sort(data.draw(st.lists(st.integers(0, 15), min_size=1, max_size=3)))[::-1] + 0
    sizes[0] += 1
    x = torch.randn(sizes.sum(), *shape).double()
    y = torch.randint(outputs, (len(x),)) if outputs > 1 else torch.randn(len(x)).double()
    diverges = data.draw(st.booleans())  # the first client, which must leave no trace in the others
    x[: sizes[0]] *= torch.inf if diverges else 1
    stored = FederatedData({"train": Shards(x, y, sizes)}, [], [], "", [])
    with pytest.MonkeyPatch.context() as patch:  # so that some batches pass in several chunks
        patch.setattr(program, "_MOST_SAMPLES", data.draw(st.sampled_from([3, 256])))
        cohort = Cohort(np.arange(len(sizes)), 2, 0, stored, choose_network(architecture))
    model, start = cohort.copies(architecture.weights), architecture.weights
    objective = Objective(None, "cross_entropy" if outputs > 1 else "squared_error")
    terms, trained = {}, set(start)
    kinds = data.draw(st.sampled_from([(), (), ("only",), ("pull",), ("sums", "slopes")]))
    if "only" in kinds:
        trained = data.draw(st.sets(st.sampled_from(sorted(start)), min_size=1))
        objective = objective.only(trained)
    if "pull" in kinds:
        terms["pull"] = {name: torch.randn_like(w) for name, w in start.items()}
        objective = objective.with_proximal_term(terms["pull"], 0.7)
    if "sums" in kinds:
        terms["slopes"] = {name: torch.randn_like(w) for name, w in model.weights.items()}
        sums = {name: torch.zeros_like(w) for name, w in model.weights.items()}
        objective = objective.summed_into(sums).with_linear_term(terms["slopes"])
    state = initial_optimizer_state(options, model.parameters, (len(sizes),))
    fit = CompiledFit.of(cohort, model, objective, LocalOptimizer(options, state))
    if data.draw(st.booleans()):
        scalars = fit.on_stored_samples(range(2))
    else:
        scalars = fit.on_batches(training_batches(cohort, options, range(2)))

    loss = F.cross_entropy if outputs > 1 else lambda said, y: F.mse_loss(said[:, 0], y)
    for client in range(diverges, len(sizes)):
        alone = Cohort(np.array([client]), 2, 0, stored, cohort.network)
        mean, summed = plain_loop(own := deepcopy(module), alone, options, loss, terms, trained)
        # Adam divides a gradient that is mere rounding by 1e-8.
        tolerance = 1e-7 if options.optimizer == "adam" else 1e-10
        assert gap({n: w[client] for n, w in model.weights.items()}, own.state_dict()) < tolerance
        assert float(scalars["loss"][client]) == pytest.approx(mean, rel=1e-7)
        if "sums" in kinds:
            assert gap({name: each[client] for name, each in sums.items()}, summed) < 1e-6


@settings(max_examples=60)
@given(st.data(), st.sampled_from([1, 3, 20]), st.sampled_from([(1,), (16,), (5, 7)]))
def test_dense_chains_train_as_a_plain_loop_does(data, outputs, shape):
    module = nn.Sequential(*data.draw(dense_layers(outputs)))
    require_the_plain_loops_result(data, module, shape, outputs)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(st.data(), images)
def test_convolutional_chains_train_as_a_plain_loop_does(data, shape):
    module = nn.Sequential(*data.draw(convolutions()), *data.draw(dense_layers(3)))
    require_the_plain_loops_result(data, module, shape, 3)


@given(st.data(), st.sampled_from([1, 3, 20]), st.sampled_from([4, 17]), st.sampled_from([2, 3]))
def test_chains_with_pooled_convolutions_train_as_a_plain_loop_does(data, channels, units, side):
    def pooled(inputs):
        gap, margin, ceil = (data.draw(st.booleans()) for _ in range(3))
        convolution = nn.Conv2d(inputs, units, data.draw(st.integers(2, 5)), 1, 4, 1 + gap)
        return convolution, nn.ReLU(), nn.MaxPool2d(side, padding=int(margin), ceil_mode=ceil)

    module = nn.Sequential(*pooled(channels), *pooled(units), nn.Flatten(), nn.LazyLinear(3))
    require_the_plain_loops_result(data, module, (channels, 13, 9), 3)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(st.data(), images)
def test_float32_is_float64_but_for_rounding(data, shape):
    torch.manual_seed(0)
    module = nn.Sequential(*data.draw(convolutions()), *data.draw(dense_layers(3))).double()
    x, y, found = 3 * torch.randn(5, *shape), torch.arange(5) % 3, []
    module(x.double())
    for dtype in (torch.float64, torch.float32):
        architecture = architecture_of(deepcopy(module), shape, 3, dtype)
        stored = FederatedData({"train": Shards(x.to(dtype), y, np.array([5]))}, [], [], "", [])
        cohort = Cohort(np.arange(1), 1, 0, stored, choose_network(architecture))
        batch, model = next(cohort.batches("train")), cohort.copies(architecture.weights)
        losses, gradients = Objective(None, "cross_entropy")(batch.view_of(model), batch)
        found.append([losses, *(gradients[n].dense(w) for n, w in model.weights.items())])
    for exact, rounded in zip(*found):
        torch.testing.assert_close(rounded.double(), exact, rtol=1e-3, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(st.data(), images, st.booleans(), st.sampled_from([None, (0.0, 1.0)]))
def test_attacks_on_chains_end_where_autograds_do(data, shape, random_start, clip):
    torch.manual_seed(0)
    front = data.draw(st.one_of(st.just([]), convolutions()))
    module = nn.Sequential(*front, *data.draw(dense_layers(4))).double()
    x, y = torch.rand(9, *shape).double(), torch.arange(9) % 4
    module(x)
    architecture = architecture_of(module, shape, 4)
    attack = Attack(0.2, "linf", 3, 0.1, random_start, clip)
    stored = FederatedData({"train": Shards(x, y, np.array([6, 3]))}, [], [], "", [])
    cohort = Cohort(np.arange(2), 1, 0, stored, choose_network(architecture))
    batch, model = next(cohort.batches("train")), cohort.shared_model(architecture.weights)
    standing, moved = batch.mask.clone(), torch.zeros(batch.x.shape, dtype=torch.bool)
    found = compiled_attack(attack, model, batch, batch.rng, standing, moved)

    right, slopes = [], []

    def ascent(point, _):
        with torch.enable_grad():
            logits = module.eval()(point.requires_grad_().flatten(0, 1)).view(2, 6, 4)
            slopes.extend(torch.autograd.grad(wrong_log_odds(logits, batch.y).sum(), point))
        right.append(logits.argmax(-1) == batch.y)
        return slopes[-1]

    with torch.no_grad():
        wanted = attack.perturb(batch.x.clone(), ascent, batch.rng)
    torch.testing.assert_close(found[batch.mask], wanted[batch.mask])
    assert standing.equal(torch.stack(right).all(0) & batch.mask)
    assert moved[batch.mask].equal(torch.stack(slopes).ne(0).any(0)[batch.mask])


@given(st.integers(2, 5), st.sampled_from([(), (3,), (70, 70)]))
def test_the_weighted_sum_of_changes(clients, shape):
    values, start = torch.randn(clients, *shape).double(), torch.randn(shape).double()
    wanted = sum(count * (own - start) for count, own in enumerate(values))
    torch.testing.assert_close(_summed_change(values, start, torch.arange(clients)), wanted)


@pytest.mark.parametrize("model", ["model=mlp model.hidden=[9]", "model=cnn"])
@pytest.mark.parametrize("method", ["fedavg", "scaffold", "fal"])
def test_a_diverged_client_is_seen_and_fails_alone(model, method):
    keys = f"method={method}", "clients=4", "data.max_train=80", "round.quorum=1"
    federation = assemble(*model.split(), *keys)
    federation.data.splits["train"].x[0].view(-1)[20] = torch.nan
    federation.train(1)
    assert all(weight.isfinite().all() for weight in federation.strategy.model.values())
    assert federation.train(2)["failed_clients"] == 1


@pytest.mark.parametrize(
    "keys",
    [
        "model=linear",
        "model=cnn train.momentum=0.9 train.epochs=2",
        "method=fedprox train.optimizer=adam train.clip=0.1 dtype=float64",
        "method=fedadam train.steps=3 train.weight_decay=0.1",
    ],
)
def test_a_sum_formed_in_the_kernels_has_the_bits_of_one_over_replies(keys, monkeypatch):
    keys = (*keys.split(), "data.max_train=200", "partition=dirichlet", "workers=1")
    with monkeypatch.context() as patch:
        patch.setattr(Cohort, "copies", None)
        summed = assemble(*keys)
        rows = [summed.train(server_round) for server_round in (1, 2)]
    monkeypatch.setattr(CompiledFit, "summed", lambda *_: None)
    usual = assemble(*keys)
    assert rows == [usual.train(server_round) for server_round in (1, 2)]
    assert gap(summed.snapshot(), usual.snapshot()) == 0


def test_a_screen_that_reads_the_weights_gets_them(monkeypatch):
    federation, largest = assemble("model=linear"), []

    def screen(replies):
        largest.extend(float(each.abs().max()) for each in replies.arrays.values())

    monkeypatch.setattr(federation.strategy, "screen", screen)
    assert "failed_clients" not in federation.train(1)
    assert min(largest) > 0


@pytest.mark.parametrize("method", ["fedavg", "fedprox", "scaffold"])
def test_the_calls_of_a_round_do_not_follow_its_steps_or_clients(method, monkeypatch):
    def calls(*keys):
        federation, counted = assemble(f"method={method}", "model=linear", "workers=1", *keys), []
        federation.train(1)
        sys.setprofile(lambda _, event, __: counted.append(event) if "call" in event else None)
        try:
            federation.train(2)
        finally:
            sys.setprofile(None)
        return len(counted)

    assert calls("clients=60", "train.batch_size=1") < 1.2 * calls("clients=5") < 4000


@pytest.mark.usefixtures("no_charts")
@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_without_a_compiler_a_run_says_so_and_gives_the_same_result(model, monkeypatch, capsys):
    keys = f"model={model}", "rounds=2", "data.max_train=100", "dtype=float64"
    compiled = fedlab.run(*keys, quiet=True)
    monkeypatch.setenv("CC", f"no-compiler-for-{model}")
    slower = fedlab.run(*keys, quiet=True)
    assert capsys.readouterr().err.count("training runs on torch") == 1
    paths = [each.summary["architectures"][0]["path"] for each in (compiled, slower)]
    assert ["compiled" in path for path in paths] == [True, False]
    assert gap(compiled.state_dict(), slower.state_dict()) < 1e-12


def test_a_cache_that_cannot_be_written_is_named(monkeypatch, caplog):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("file").absolute()))
    monkeypatch.setenv("CC", "cc -DELSEWHERE")
    assert library_for(torch.zeros(1)) is None
    assert "XDG_CACHE_HOME" in caplog.text
    assert "GCC" not in caplog.text


def test_a_damaged_file_in_the_cache_is_built_again(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    (source := Path("own.c")).write_text("long lanes(void) { return 7; }")
    file = library._built(source, "cc -shared", b"")
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    assert Library(library._built(source, "cc -shared", b"")).lanes == 7


def in_another_process(**variables):
    tests = [__file__, str(Path(__file__).with_name("test_chain.py"))]
    tests += ["-k", "chains or float32 or weighted_sum", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", "-qx", *tests]
    done = subprocess.run(command, env=os.environ | variables, cwd=ROOT, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-4000:]


@pytest.mark.matrix
@pytest.mark.parametrize("instructions", ["default", "avx2"])
def test_with_narrower_vectors(instructions):
    in_another_process(ATEN_CPU_CAPABILITY=instructions)


@pytest.mark.matrix
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="it needs GCC")
def test_under_the_sanitizers():
    names = ("libasan.so", "libstdc++.so")
    found = (subprocess.check_output(["gcc", f"-print-file-name={n}"], text=True) for n in names)
    in_another_process(
        CC="gcc -fsanitize=address,undefined -fno-sanitize-recover=all",
        LD_PRELOAD=" ".join(map(str.strip, found)),
        ASAN_OPTIONS="detect_leaks=0",
    )


@pytest.mark.parametrize("keys", [["method=rfl"], ["method=fal", "model=cnn"], ["method=scaffold"]])
def test_idle_cores_join_a_stack_and_change_no_bit(keys, monkeypatch):
    threads, call = set(), Library.call

    def watched(*arguments):
        threads.add(threading.current_thread().name.partition("_")[0])
        call(*arguments)

    monkeypatch.setattr(Library, "call", watched)
    monkeypatch.setattr(program, "_WORTH_A_THREAD", 1)
    keys = (*keys, "clients=12", "data.max_train=150", "partition=quantity", "partition.min_size=2")
    alone = trained(*keys, "workers=1", rounds=2).snapshot()
    assert threads == {"MainThread"}
    assert gap(trained(*keys, "workers=12", rounds=2).snapshot(), alone) == 0
    assert "helper" in threads


@pytest.mark.parametrize("optimizer", ["train.optimizer=sgd", "train.optimizer=adam"])
@pytest.mark.parametrize(
    "method", [["method=fedproto"], ["method=rfl"], ["method=rfl", "method.temperature=0.05"]]
)
def test_chains_under_a_methods_term_train_in_the_kernels_as_under_autograd(
    method, optimizer, monkeypatch
):
    keys = (*method, optimizer, "method.weight=0.7", "partition=classes", "dtype=float64")
    keys += ("data.max_train=300", "train.batch_size=7")
    with monkeypatch.context() as patch:
        patch.setattr("fedlab.method.client.fit", None)  # torch's loop over the batches
        compiled = assemble(*keys)
        rows = [compiled.train(server_round) for server_round in (1, 2, 3)]
    monkeypatch.setattr(CompiledFit, "of", lambda *_: None)
    by_torch = assemble(*keys)
    assert rows == [pytest.approx(by_torch.train(n), abs=1e-7) for n in (1, 2, 3)]
    assert gap(compiled.snapshot(), by_torch.snapshot()) < 1e-7
