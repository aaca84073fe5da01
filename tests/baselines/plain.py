"""One client's models and steps in plain torch, for the loops that the baselines must equal."""

import pytest
import torch
from torch.nn import functional as F

from tests.helpers import assemble, blobs, gap, samples_of, saved

SIZES, LR = [9, 30, 4, 17, 12], 0.1
HEAD, BODY = ("3.weight", "3.bias"), ("1.weight", "1.bias")


def start(method, *keys, **options):
    """An MLP on unequal clients, of which three train in a round."""
    plain = ("dtype=float64", "train.shuffle=false", "train.batch_size=8", f"train.lr={LR}")
    own = (f"method.{key}={value}" for key, value in options.items())
    model = ("model=mlp", "model.hidden=[5]", "fraction=0.6")
    return assemble(f"method={method}", *saved(blobs(SIZES)), *plain, *model, *own, *keys)


def first_weights(run):
    return dict(run.setup.architectures[0].weights)


def rounds(run, count=4):
    """Yield each round's clients, after the run has played it."""
    for server_round in range(1, count + 1):
        assert "failed_clients" not in run.train(server_round)
        yield run.strategy.sample(server_round).tolist()
    assert run.engine.paths[0].startswith("batched")
    assert run.engine.fallback is None


def before_relu(w, x):
    return F.linear(x, w["1.weight"], w["1.bias"])


def features(w, x):
    return before_relu(w, x).relu()


def logits(w, x):
    return F.linear(features(w, x), w["3.weight"], w["3.bias"])


def loss(w, x, y):
    return F.cross_entropy(logits(w, x), y)


def batches(run, client):
    return list(zip(*(each.split(8) for each in samples_of(run, client))))


def gradient(w, batch, of=loss):
    return torch.func.grad(of)(w, *batch)


def plus(w, direction, length):
    return w | {name: w[name] + length * d for name, d in direction.items()}


def minus(first, second):
    return {name: first[name] - second[name] for name in first}


def dot(first, second):
    return sum((first[name] * second[name]).sum() for name in first)


def part(w, names):
    return {name: w[name] for name in names}


def epoch(run, w, client, of=loss, only=HEAD + BODY, lr=LR):
    for batch in batches(run, client):
        w = plus(w, part(gradient(w, batch, of), only), -lr)
    return w


def mean(models, shares=SIZES):
    """`models` is by client."""
    total = sum(shares[client] for client in models)
    names = next(iter(models.values()))
    return {n: sum(shares[c] * w[n] for c, w in models.items()) / total for n in names}


def class_means(run, client, of):
    x, y = samples_of(run, client)
    return {int(label): of(x[y == label]).mean(0) for label in y.unique()}


def assert_equal(ours, wanted):
    assert gap(ours, wanted) < 1e-10


def assert_personal(run, wanted, server_round=4):
    """These models are saved, and they are the ones that are scored."""
    saved_models, total = dict(run.personal_models(server_round)), 0.0
    assert len(saved_models) == len(SIZES)
    for client, ours in saved_models.items():
        assert_equal(ours, wanted[client])
        x, y = samples_of(run, client, "test")
        total += float(F.cross_entropy(logits(wanted[client], x), y, reduction="sum"))
    assert run.evaluate(server_round)[0]["loss"] == pytest.approx(total / 60, abs=1e-10)


def assert_global(run, w):
    test, scores = run.data.splits["test"], run.evaluate(4)[0]
    assert scores["global_loss"] == pytest.approx(float(loss(w, test.x, test.y)), abs=1e-10)
    assert scores["global_baseline_accuracy"] == pytest.approx(1 / 3)
