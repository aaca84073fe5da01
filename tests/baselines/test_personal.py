"""The personalised methods against plain loops."""

import numpy as np
import pytest
import torch

import fedlab
from fedlab.wire import roster
from tests.baselines.plain import (
    BODY,
    HEAD,
    LR,
    SIZES,
    assert_equal,
    assert_global,
    assert_personal,
    batches,
    dot,
    epoch,
    first_weights,
    gradient,
    loss,
    mean,
    minus,
    part,
    plus,
    rounds,
    start,
)
from tests.helpers import BASELINES, assemble, blobs, cases, module_of, samples_of, saved
from tests.nodes import Network, own_files, require_same_run

EVERYONE = range(len(SIZES))


@pytest.mark.parametrize(("method", "shared"), [("fedper", BODY), ("lg_fedavg", HEAD)])
def test_one_part_is_averaged_and_the_other_stays(method, shared):
    own = dict.fromkeys(EVERYONE, first_weights(run := start(method)))
    for clients in rounds(run):
        own |= {i: epoch(run, own[i], i) for i in clients}
        common = part(mean(part(own, clients)), shared)
        own = {i: w | common for i, w in own.items()}
    assert_personal(run, own)
    (sent, *_), _ = run.engine.exchange(run.server.training_request(5))
    assert [w[0].shape for w in sent.arrays.values()] == [common[name].shape for name in shared]


def test_fedbn():
    run = assemble(
        "method=fedbn", *saved(blobs([10, 30, 4])), "dtype=float64", "train.batch_size=null"
    )
    modules = [module_of(run).train() for _ in range(3)]
    for server_round in (1, 2):
        run.train(server_round)
        for client, module in enumerate(modules):
            module.zero_grad()
            x, y = samples_of(run, client)
            torch.nn.functional.cross_entropy(module(x), y).backward()
            torch.optim.SGD(module.parameters(), LR).step()
        common = mean(
            {i: part(m.state_dict(), run.strategy.model) for i, m in enumerate(modules)},
            [10, 30, 4],
        )
        for module in modules:
            module.load_state_dict(common, strict=False)
    assert set(common) == {"1.weight", "1.bias", "4.weight", "4.bias"}
    for client, ours in run.personal_models():
        assert_equal(ours, modules[client].state_dict())


@pytest.mark.parametrize(
    ("method", "trained", "tuned"),
    [("finetune", HEAD + BODY, "all"), ("finetune", HEAD + BODY, "head"), ("fedbabu", BODY, "all")],
)
def test_fine_tuning(method, trained, tuned):
    w = first_weights(run := start(method, tuning_epochs=2, tuning_lr=0.03, tuned=tuned))
    for clients in rounds(run):
        w = mean({i: epoch(run, w, i, only=trained) for i in clients})
        run.evaluate(1)  # which must change nothing
    own = dict.fromkeys(EVERYONE, w)
    for _ in range(2):
        only = HEAD if tuned == "head" else HEAD + BODY
        own = {i: epoch(run, v, i, only=only, lr=0.03) for i, v in own.items()}
    assert_equal(run.strategy.saved_model(), w)
    assert_personal(run, own)
    assert_global(run, w)


def test_weight_decay_leaves_fedbabus_head_alone():
    run = start("fedbabu", "train.weight_decay=0.1", "train.momentum=0.5", tuning_epochs=0)
    w, ends = first_weights(run), {}
    for i in next(rounds(run)):
        v, velocity = w, dict.fromkeys(BODY, 0)
        for batch in batches(run, i):
            g = plus(gradient(v, batch), v, 0.1)
            v = plus(v, velocity := {n: 0.5 * velocity[n] + g[n] for n in BODY}, -LR)
        ends[i] = v
    assert_personal(run, dict.fromkeys(EVERYONE, mean(ends)))


def test_ditto():
    w = first_weights(run := start("ditto", lam=0.6))
    own = dict.fromkeys(EVERYONE, w)
    for clients in rounds(run):

        def pulled(u, x, y, w=w):
            return loss(u, x, y) + 0.3 * dot(minus(u, w), minus(u, w))

        own |= {i: epoch(run, own[i], i, pulled) for i in clients}
        w = mean({i: epoch(run, w, i) for i in clients})
    assert_personal(run, own)
    assert_global(run, w)


def test_pfedme():
    w = first_weights(run := start("pfedme", lam=4, personal_steps=3, beta=1.5))
    own = dict.fromkeys(EVERYONE, w)
    for clients in rounds(run):
        ends = {}
        for i in clients:
            v = theta = w
            for batch in batches(run, i):
                for _ in range(3):
                    theta = plus(theta, plus(gradient(theta, batch), minus(theta, v), 4), -0.05)
                v = plus(v, minus(v, theta), -LR * 4)
            ends[i], own[i] = v, theta
        w = plus(w, minus(mean(ends), w), 1.5)
    assert_personal(run, own)
    assert_global(run, w)


def test_per_fedavg():
    def adapted(v, batch):
        return plus(v, gradient(v, batch), -0.2)

    w = first_weights(run := start("per_fedavg", alpha=0.2))
    for clients in rounds(run):
        ends = dict.fromkeys(clients, w)
        for i in clients:
            for batch in batches(run, i):
                ends[i] = plus(ends[i], gradient(adapted(ends[i], batch), batch), -LR)
        w = mean(ends)
    assert_personal(run, [adapted(w, batches(run, i)[0]) for i in EVERYONE])
    assert_global(run, w)


def test_per_fedavg_draws_the_batches_of_a_step_apart(monkeypatch):
    run, seen = start("per_fedavg", "train.shuffle=true", "fraction=1", hessian=True), []
    monkeypatch.setattr(run.client, "loss", lambda m, b: seen.append(b.x[0]) or m(b.x).sum((1, 2)))
    run.train(1)
    assert [seen[0].equal(seen[1]), seen[1].equal(seen[2]), seen[2].equal(seen[3])] == [0, 0, 1]


def test_apfl():
    def mixed(u, v, alpha):
        return plus(v, minus(u, v), alpha)

    def mixed_loss(u, v, alpha, batch):
        return loss(mixed(u, v, alpha), *batch)

    w = first_weights(run := start("apfl", alpha=0.3))
    own, alphas = (
        dict.fromkeys(EVERYONE, w),
        dict.fromkeys(EVERYONE, torch.tensor(0.3, dtype=float)),
    )
    for clients in rounds(run):
        ends = dict.fromkeys(clients, w)
        for i in clients:
            for batch in batches(run, i):
                by_u, by_alpha = torch.func.grad(mixed_loss, (0, 2))(
                    own[i], ends[i], alphas[i], batch
                )
                own[i], alphas[i] = plus(own[i], by_u, -LR), (alphas[i] - LR * by_alpha).clamp(0, 1)
                ends[i] = plus(ends[i], gradient(ends[i], batch), -LR)
        w = mean(ends)
    assert_personal(run, [mixed(own[i], w, alphas[i]) for i in EVERYONE])
    assert_global(run, w)


def test_fedala():
    def mixture(w, u, mix):
        return w | {name: u[name] + mix[name] * (w[name] - u[name]) for name in HEAD}

    def learnt(i, w):
        mix, sample, passes = mixes[i], batches(run, i), []
        while turns[i]:
            losses = []
            for batch in sample[: int(np.ceil(0.6 * len(sample)))]:
                g, value = torch.func.grad_and_value(lambda m, b: loss(mixture(w, own[i], m), *b))(
                    mix, batch
                )
                mix = {name: each.clamp(0, 1) for name, each in plus(mix, g, -30).items()}
                losses.append(value)
            passes.append(np.mean(losses))
            if turns[i] > 1 or (len(passes) >= 10 and np.std(passes[-10:]) < 0.0004):
                lengths.add(len(passes))
                break
        return mix

    w, lengths = (
        first_weights(run := start("fedala", ala_lr=30, share=0.6, threshold=0.0004)),
        set(),
    )
    own, turns = dict.fromkeys(EVERYONE, w), dict.fromkeys(EVERYONE, 0)
    mixes = dict.fromkeys(EVERYONE, {name: 1 + 0 * w[name] for name in HEAD})  # noqa: RUF024
    for clients in rounds(run):
        for i in clients:
            mixes[i] = learnt(i, w)
            own[i], turns[i] = epoch(run, mixture(w, own[i], mixes[i]), i), turns[i] + 1
        w = mean(part(own, clients))
    assert_personal(run, [mixture(w, own[i], learnt(i, w)) for i in EVERYONE])
    assert_global(run, w)
    assert len(lengths) > 2  # so the clients of a stack settle at different times


@pytest.mark.usefixtures("no_charts")
@pytest.mark.parametrize("method", ["finetune", "ifca", "fedgh", "ditto"])
def test_a_run_predicts_with_the_models_that_it_scored(method):
    arrays = blobs(SIZES) | {"client_test": np.arange(60) % 5}
    keys = (f"method={method}", *saved(arrays), "rounds=3", "train.batch_size=4")
    result, losses = fedlab.run(*keys, quiet=True), []
    for client in EVERYONE:
        found = fedlab.predict(result.folder, arrays["x_test"][client::5], client=str(client))
        losses += list(-np.log(found.probabilities[range(12), arrays["y_test"][client::5]]))
    assert result.metrics["loss"] == pytest.approx(np.mean(losses), abs=1e-5)
    assert result.summary["personalised"]


@pytest.mark.usefixtures("no_charts")
@pytest.mark.parametrize(
    "method", cases(BASELINES, *BASELINES.keys() - {"fedbabu", "ifca", "fedkd", "fedala"})
)
def test_real_nodes_equal_a_simulation_and_keep_their_own_models(method, monkeypatch):
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)
    same_data, keys = own_files(), (*method, "data=file", "rounds=2", "dtype=float64")
    network = Network(*keys)
    network.run_on_server()
    require_same_run(fedlab.run(*keys, *same_data, quiet=True).folder, "served", network.model_of)
