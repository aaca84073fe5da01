"""Where each method ends on the losses a_i (w - c_i)^2 / 2, which is known in closed form."""

import numpy as np
import pytest

from tests.helpers import custom, saved, trained

A, C = np.array([1.0, 2, 4]), np.array([0.0, 1, 5])


def ended(keys, rounds, a=A, sizes=(2, 2, 2)):
    """Each client's loss is 0.1 higher than that, by pairs of samples around its line."""
    client = np.repeat(np.arange(3), sizes)
    x = np.sqrt(a / 2)[client]
    y = C[client] * x + np.sqrt(0.1) * (-1) ** np.arange(len(x))
    data = saved({"x": x[:, None], "y": y, "client": client, "x_test": [[9.0]], "y_test": [0.5]})
    keys = ("dtype=float64", "train.batch_size=2", "train.shuffle=false", *keys.split())
    return trained(*data, *custom("slope_alone"), *keys, rounds=rounds)


def value(weights):
    (weight,) = weights.values()
    return float(weight)


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ("method=feddyn method.alpha=1 train.epochs=5", 22 / 7),
        ("method=qfedavg method.q=2", 3.3),
        (
            "method=pfedme method.lam=3 method.personal_steps=12 method.personal_lr=0.18 "
            "train.lr=0.5",
            8 / 3,
        ),
        ("method=per_fedavg method.alpha=0.1 train.lr=0.4", 2.77551),
        ("method=per_fedavg method.alpha=0.1 train.lr=0.4 method.hessian=true", 2.40227),
    ],
)
def test_the_global_model(keys, wanted):
    assert value(ended(keys, 70).strategy.model) == pytest.approx(wanted, abs=1e-4)


def test_dittos_personal_models():
    run = ended("method=ditto train.lr=0.25 method.lam=2", 40)
    found = [value(weights) for _, weights in run.personal_models()]
    assert found == pytest.approx((A * C + 2 * 22 / 7) / (A + 2), abs=1e-8)


@pytest.mark.parametrize("method", ["fednova", "fedavg"])
def test_unequal_steps_bias_fedavg_and_not_fednova(method):
    steps = np.array([1, 4, 10])
    progress = 1 - (1 - 0.02) ** steps  # of the way to c_i, and the shares follow the steps too
    weights = progress * (1 if method == "fednova" else steps)
    run = ended(f"method={method} train.lr=0.02", 90, np.ones(3), 2 * steps)
    assert value(run.strategy.model) == pytest.approx(weights @ C / weights.sum(), abs=1e-4)
