"""The methods with a global model, or a few of them, against plain loops."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import fedlab
from tests.baselines.plain import (
    LR,
    SIZES,
    assert_equal,
    assert_personal,
    batches,
    dot,
    epoch,
    features,
    first_weights,
    gradient,
    loss,
    mean,
    minus,
    plus,
    rounds,
    start,
)
from tests.helpers import assemble, gap, samples_of, saved, trained


@pytest.mark.parametrize("rho", [0, 0.8])
def test_fednova(rho):
    w = first_weights(run := start("fednova", f"train.momentum={rho}"))
    for clients in rounds(run):
        steps, work = {}, {}
        for i in clients:
            v, velocity, weights = w, dict.fromkeys(w, 0), []
            for batch in batches(run, i):
                velocity = {n: rho * velocity[n] + g for n, g in gradient(v, batch).items()}
                v, weights = plus(v, velocity, -LR), [*(rho * each for each in weights), 1]
                work[i] = work.get(i, 0) + sum(weights)
            steps[i] = {name: d / work[i] for name, d in minus(v, w).items()}
        w = plus(w, mean(steps), mean({i: {"": each} for i, each in work.items()})[""])
    assert_equal(run.strategy.model, w)


def test_feddyn():
    w = first_weights(run := start("feddyn", alpha=0.3))
    g = {i: {name: 0 * value for name, value in w.items()} for i in range(5)}
    for clients in rounds(run):
        ends = {}
        for i in clients:

            def risk(v, x, y, w=w, own=g[i]):
                return loss(v, x, y) - dot(own, v) + 0.15 * dot(minus(v, w), minus(v, w))

            ends[i] = epoch(run, w, i, risk)
            g[i] = plus(g[i], minus(ends[i], w), -0.3)
        w = plus(mean(ends), mean(g), -1 / 0.3)
        assert_equal(run.strategy.state, mean(g))
    assert_equal(run.strategy.model, w)


def test_moon():
    w, previous = first_weights(run := start("moon", mu=2)), {}
    for clients in rounds(run):
        for i in clients:
            previous.setdefault(i, w)

            def contrasted(v, x, y, others=(w, previous[i])):
                cosines = [F.cosine_similarity(features(v, x), features(m, x)) for m in others]
                return loss(v, x, y) + 2 * F.cross_entropy(torch.stack(cosines, 1) / 0.5, 0 * y)

            previous[i] = epoch(run, w, i, contrasted)
        w = mean({i: previous[i] for i in clients})
    assert_equal(run.strategy.model, w)


@pytest.mark.parametrize("q", [0, 2])
def test_qfedavg(q):
    w = first_weights(run := start("qfedavg", q=q))
    for clients in rounds(run):
        deltas, h = dict.fromkeys(w, 0), 0
        for i in clients:
            f = float(loss(w, *samples_of(run, i))) + 1e-10
            u = {name: d / LR for name, d in minus(w, epoch(run, w, i)).items()}
            deltas, h = plus(deltas, u, f**q), h + q * f ** (q - 1) * dot(u, u) + f**q / LR
        w = plus(w, deltas, -1 / h)
    assert_equal(run.strategy.model, w)


def test_ifca():
    names = first_weights(run := start("ifca", clusters=3, restart=False))
    models = [{name: run.strategy.state[f"models/{k}/{name}"] for name in names} for k in range(3)]

    def choice(client):
        return int(np.argmin([loss(model, *samples_of(run, client)) for model in models]))

    for clients in rounds(run):
        chosen = {i: choice(i) for i in clients}
        for k in set(chosen.values()):
            models[k] = mean({i: epoch(run, models[k], i) for i in clients if chosen[i] == k})
    assert_personal(run, [models[choice(i)] for i in range(len(SIZES))])
    assert run.train(5)["bytes_down"] == pytest.approx(
        3 * start("fedavg").train(5)["bytes_down"], 0.02
    )


def test_ifca_with_one_cluster_is_fedavg():
    one, plain = start("ifca", clusters=1), start("fedavg")
    assert list(rounds(one)) == list(rounds(plain))
    assert_equal(next(one.personal_models())[1], plain.strategy.model)


@pytest.mark.parametrize("seed", range(5))
def test_ifca_finds_planted_regressions(seed):
    rng, client = np.random.default_rng(seed), np.arange(720) % 12
    x, truth = rng.normal(size=(720, 4)), rng.normal(size=(2, 4))
    data = saved({"x": x, "y": (x * truth[client % 2]).sum(1), "client": client})
    run = trained(*data, "method=ifca", "model=linear", f"seed={seed}", rounds=25)
    models = [model for _, model in run.personal_models()]
    assert [gap(model, models[0]) > 0 for model in models] == [False, True] * 6
    assert run.evaluate(25)[0]["r2"] > 0.999


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("method=fednova train.optimizer=adam", "for SGD alone"),
        ("method=qfedavg train.lr=0", "one rate above 0"),
        ("method=fednova privacy=dp", "methods that average"),
        ("method=qfedavg aggregator=median", "methods that average"),
        ("method=feddyn compression=topk", "methods that average"),
        ("method=moon model=linear", "no features to shape|end in an nn.Linear"),
        ("method=fedbn model=mlp", "no BatchNorm layer"),
        ("method=fedper model=linear", "something before"),
        ("method=finetune model=linear method.tuned=head", "something before"),
        ("method=lg_fedavg model.members=[{name:mlp,hidden:[3]},{name:mlp}]", "one shape"),
    ],
)
def test_what_would_void_a_method_is_refused(keys, message):
    with pytest.raises(fedlab.InputError, match=message):
        assemble(*keys.split())
