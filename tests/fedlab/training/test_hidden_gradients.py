"""A sample that the attack could not move is not counted as robust."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers import assemble, saved, trained

MODEL = """
import torch
from torch import nn

class Threshold(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.linear = nn.Linear(4, 2)
        with torch.no_grad():
            self.linear.weight.copy_(torch.tensor([[0, 0, 0, 0], [1, 1, 0.001, 0]]))
            self.linear.bias.copy_(torch.tensor([0, -1]))

    def forward(self, x):
        return self.linear({})
"""
ROUNDED = "(16 * x).round() / 16"


def scores(inputs, *keys):
    """The first two inputs decide, and each is 0.1 to 0.2 from its threshold."""
    rng = np.random.default_rng(0)
    y, x = np.arange(200) % 2, rng.random((200, 4))
    x[:, :2] = 0.5 + (2 * y[:, None] - 1) * rng.uniform(0.1, 0.2, (200, 2))
    Path(file := f"model_{len(list(Path().glob('*.py')))}.py").write_text(MODEL.format(inputs))
    model = ("model=custom", f"model.factory={file}:Threshold")
    run = assemble(*saved({"x": x, "y": y}), *model, "clients=2", "attack.eps=0.3", *keys)
    return run.evaluate(1)[0]


@pytest.mark.parametrize("keys", [("engine=local",), ("engine=messages", "attack.norm=l2")])
@pytest.mark.parametrize(
    "inputs",
    [
        ROUNDED,
        "(x > 0.5) + 0 * x",
        f"torch.cat([({ROUNDED})[:, :2], x[:, 2:]], 1)",
        "torch.cat([x[:, :2].detach(), x[:, 2:]], 1)",
        "x + (0 * x).abs().sqrt()",  # the gradient is NaN
    ],
)
def test_hiding_the_gradient_buys_no_robustness(inputs, keys):
    metrics = scores(inputs, *keys)
    assert (metrics["accuracy"], metrics["robust_accuracy"]) == (1, 0)
    assert metrics["unattacked_samples"] > 0


def test_an_input_that_the_model_ignores_costs_no_robustness():
    assert scores("x")["robust_accuracy"] == 0
    metrics = scores("x", "attack.eps=0.09")
    assert metrics["robust_accuracy"] == 1
    assert "unattacked_samples" not in metrics


def test_pooling_and_relus_are_not_taken_for_a_hidden_gradient():
    keys = ("model=cnn", "model.channels=[2]", "clients=2", "attack.eps=0.02")
    metrics = trained(*keys, "eval.attack.steps=2", rounds=3).evaluate(3)[0]
    assert metrics["robust_accuracy"] > 0.3
    assert "unattacked_samples" not in metrics
