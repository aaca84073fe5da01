import numpy as np
import pytest
import torch

from tests.helpers import assemble, saved


def always_predicts_class_zero(*keys):
    federation = assemble("model=linear", *keys)
    federation.strategy.model = {"1.weight": torch.zeros(2, 1), "1.bias": torch.tensor([1.0, 0])}
    return federation


@pytest.mark.parametrize("engine", ["local", "messages"])
def test_pooled_and_client_mean_accuracy_and_a_client_without_test_data(engine):
    data = {
        "x": np.zeros(3),
        "y": [0, 1, 0],
        "client": [0, 1, 2],
        "x_test": np.zeros(110),
        "y_test": [0] * 90 + [1] * 10 + [0] + [1] * 9,
        "client_test": [0] * 100 + [1] * 10,
    }
    metrics, accuracies = always_predicts_class_zero(*saved(data), f"engine={engine}").evaluate(1)
    assert metrics["accuracy"] == pytest.approx(91 / 110)
    assert metrics["client_accuracy"] == pytest.approx(0.5)
    assert metrics["loss"] == pytest.approx(np.log1p(np.exp(-1)) + 19 / 110)
    assert accuracies == [0.9, 0.1, None]


def test_validation_scores_come_from_held_out_training_samples():
    data = {"x": np.zeros(600), "y": np.zeros(600), "x_test": np.zeros(4), "y_test": np.ones(4)}
    federation = always_predicts_class_zero(*saved(data), "clients=1", "data.validation=0.5")
    metrics, _ = federation.evaluate(1)
    assert (metrics["val_accuracy"], metrics["accuracy"]) == (1, 0)
    assert federation.data.splits["train"].sizes.tolist() == [300]
