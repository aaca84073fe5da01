"""Schedules and other optimizers, against torch.optim and its schedulers."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.optim import lr_scheduler

import fedlab
from fedlab.composing.federated import compose
from fedlab.training.schedules import scheduled
from tests.helpers import (
    assemble,
    blobs,
    cases,
    custom,
    gap,
    module_of,
    rows_of,
    samples_of,
    saved,
    trained,
)

pytestmark = pytest.mark.usefixtures("no_charts")
SCHEDULERS = {
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 5, 0.1 * 0.2),
    "linear": lambda optimizer: lr_scheduler.LinearLR(optimizer, 1, 0.2, 5),
    "exponential": lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.2 ** (1 / 5)),
}


@pytest.mark.parametrize(
    ("name", "make", "schedule"),
    [
        ("sgd", torch.optim.SGD, "cosine"),
        ("adam", torch.optim.Adam, "linear"),
        (
            "rmsprop(alpha=0.9, centered=true)",
            lambda *given: torch.optim.RMSprop(*given, alpha=0.9, centered=True),
            "exponential",
        ),
        ("torch.optim.AdamW", torch.optim.AdamW, "cosine"),
        ("NAdam", torch.optim.NAdam, "linear"),
        (
            "SGD(momentum=0.8, nesterov=True)",
            lambda *given: torch.optim.SGD(*given, momentum=0.8, nesterov=True),
            "linear",
        ),
    ],
)
def test_a_client_that_keeps_its_model_trains_as_plain_torch_does(name, make, schedule):
    keys = ("method=local", "model=mlp", "dtype=float64", "train.shuffle=false", "train.final=0.2")
    keys += (f"train.optimizer={name}", "train.lr=0.1", f"train.schedule={schedule}", "rounds=6")
    run = trained(*keys, *saved(blobs([40, 7])), rounds=6)
    for client, ours in run.personal_models():
        module, (x, y) = module_of(run), samples_of(run, client)
        scheduler = SCHEDULERS[schedule](optimizer := make(module.parameters(), 0.1))
        for _ in range(6):
            for inputs, labels in zip(x.split(16), y.split(16)):
                optimizer.zero_grad()
                F.cross_entropy(module(inputs), labels).backward()
                optimizer.step()
            scheduler.step()
        assert gap(ours, module.state_dict()) < 1e-8


def test_warm_up_and_the_time_beyond_the_horizon():
    keys = ["train.schedule=linear", "train.warmup=3", "train.final=0.5", "train.lr=1", "rounds=6"]
    rates = [scheduled(compose(keys).train, r).lr for r in range(1, 9)]
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.5, 0.5])


def test_extending_a_run_does_not_move_its_schedule():
    keys = ("train.schedule=cosine", "data.max_train=50")
    fedlab.run(*keys, "rounds=3", "out=extended")
    fedlab.resume("extended", "rounds=5")
    fedlab.run(*keys, "rounds=5", "train.horizon=3", "out=straight")
    assert rows_of("extended") == rows_of("straight")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rmsprob", "Did you mean rmsprop"),
        ("LBFGS", "closure"),
        ("Adam(lr=1)", "is train.lr"),
        ("Adam(beta=1)", "unexpected keyword"),
        ("Adam(eps=print(1))", "should look like"),
        ("tests.zoo.Forgetful", "outside optimizer.state"),
    ],
)
def test_an_optimizer_that_cannot_work_is_refused(name, message):
    with pytest.raises(fedlab.InputError, match=message):
        assemble(f"train.optimizer={name}")


@pytest.mark.parametrize("method", cases(["scaffold", "fedrep", "rfl"], "fedrep", "rfl"))
def test_a_model_of_tokens_keeps_the_contracts(method):
    rng = np.random.default_rng(0)
    data = saved({"x": rng.integers(7, size=(60, 2)), "y": rng.integers(3, size=60)})
    keys = (f"method={method}", *data, *custom("Reader"), "train.batch_size=32")
    keys += ("method.head_epochs=1", "train.optimizer=RAdam") if method == "fedrep" else ()
    assert set(fedlab.check(*keys).values()) == {None}


def test_fractions_are_never_cut_down_to_tokens():
    with pytest.raises(fedlab.InputError, match="has fractions"):
        assemble(*saved(blobs([9, 9])), *custom("Reader"))
