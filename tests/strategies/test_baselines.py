"""Each baseline against its paper's formulas in plain torch, or against Flower's strategy."""

import pytest
import torch
from flwr.serverapp import strategy as stock
from torch.nn import functional as F

import fedlab
from fedlab.flower import client_app
from fedlab.wire import codec
from fedlab.wire.grid import InProcessGrid
from tests.helpers import assemble, blobs, gap, module_of, samples_of, saved, trained

SIZES, LR = [9, 30, 4, 17, 12], 0.1


@pytest.fixture
def keys():
    plain = ("dtype=float64", "train.shuffle=false", "train.batch_size=8", "model.hidden=[5]")
    return (*saved(blobs(SIZES)), *plain)


def descend(run, weights, client, extra=lambda _: 0, only=""):
    """One epoch of SGD on the loss plus `extra`, for the weights whose names begin with `only`."""
    module = module_of(run, weights)
    own = {name: w for name, w in module.named_parameters() if name.startswith(only)}
    optimizer, (x, y) = torch.optim.SGD(own.values(), LR), samples_of(run, client)
    for inputs, labels in zip(x.split(8), y.split(8)):
        optimizer.zero_grad()
        (F.cross_entropy(module(inputs), labels) + extra(own)).backward()
        optimizer.step()
    return module.state_dict()


def mean(models, clients=range(5)):
    total = sum(SIZES[c] for c in clients)
    return {n: sum(SIZES[c] * m[n] for c, m in zip(clients, models)) / total for n in models[0]}


def test_fedprox(keys):
    run = assemble(*keys, "method=fedprox", "method.mu=0.7")
    w = run.strategy.model
    for server_round in (1, 2):

        def pull(own, anchor=w):
            return 0.35 * sum((own[name] - anchor[name]).square().sum() for name in own)

        w = mean([descend(run, w, client, pull) for client in range(5)])
        run.train(server_round)
    assert gap(run.strategy.model, w) < 1e-12
    assert gap(trained(*keys, rounds=2).strategy.model, w) > 1e-4


def test_scaffold_is_the_papers_option_two_under_partial_participation(keys):
    run = assemble(*keys, "method=scaffold", "fraction=0.6", "method.server_lr=0.8")
    x = run.strategy.model
    own = [{name: torch.zeros_like(w) for name, w in x.items()} for _ in SIZES]
    for server_round in range(1, 5):
        c, clients, ends = mean(own), run.strategy.sample(server_round), []
        for i in clients:

            def correction(weights, c=c, c_i=own[i]):
                return sum(((c[name] - c_i[name]) * w).sum() for name, w in weights.items())

            ends.append(y := descend(run, x, i, correction))
            steps = -(-SIZES[i] // 8)
            own[i] = {n: own[i][n] - c[n] + (x[n] - y[n]) / (steps * LR) for n in x}
        x = {name: x[name] + 0.8 * (w - x[name]) for name, w in mean(ends, clients).items()}
        run.train(server_round)
    assert gap(run.strategy.model, x) < 1e-12


def test_fedrep(keys):
    run = assemble(*keys, "method=fedrep", "method.head_epochs=2")
    models = [run.setup.architectures[0].weights] * 5
    for server_round in (1, 2):
        for only in ("3.", "3.", "1."):
            models = [descend(run, w, client, only=only) for client, w in enumerate(models)]
        body = {name: w for name, w in mean(models).items() if name.startswith("1.")}
        models = [w | body for w in models]
        run.train(server_round)
    assert gap(run.strategy.model, body) < 1e-12
    assert all(gap(ours, models[client]) < 1e-12 for client, ours in run.personal_models())


def test_fedrep_needs_a_body():
    with pytest.raises(fedlab.InputError, match="something before"):
        assemble("method=fedrep", "model=linear")


def test_fedadam(keys):
    run = assemble(*keys, "method=fedadam")
    w = dict(run.strategy.model)
    m, v = dict.fromkeys(w, 0), dict.fromkeys(w, 0)
    for server_round in (1, 2, 3):
        for name, end in mean([descend(run, w, client) for client in range(5)]).items():
            m[name] = 0.9 * m[name] + 0.1 * (end - w[name])
            v[name] = 0.99 * v[name] + 0.01 * (end - w[name]) ** 2
            w[name] = w[name] + 0.01 * m[name] / (v[name] ** 0.5 + 1e-3)
        run.train(server_round)
    assert gap(run.strategy.model, w) < 1e-12


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (
            "method=fedavgm method.server_lr=0.7",
            stock.FedAvgM,
            {"server_learning_rate": 0.7, "server_momentum": 0.9},
        ),
        ("method=fedyogi", stock.FedYogi, {"eta": 0.01, "tau": 1e-3}),
        ("aggregator=median", stock.FedMedian, {}),
        ("aggregator=trimmed_mean", stock.FedTrimmedAvg, {"beta": 0.2}),
        ("aggregator=krum", stock.Krum, {"num_malicious_nodes": 1}),
    ],
)
def test_equals_flowers_own_strategy(keys, ours, theirs, options):
    start, grid = assemble(*keys).strategy.model, InProcessGrid(client_app(*keys), 5)
    result = theirs(fraction_evaluate=0, **options).start(grid, codec.pack(start), 4)
    expected = codec.unpack(result.arrays, "cpu")
    assert gap(trained(*keys, *ours.split(), rounds=4).strategy.model, expected) < 1e-10
    assert gap(trained(*keys, rounds=4).strategy.model, expected) > 1e-3
