import numpy as np
import pytest
import torch
from torch.nn import functional as F

from fedlab.cli.commands import main
from fedlab.verify import coupled_runs
from tests.helpers import METHODS, OTHER_METHODS, assemble, blobs, module_of, saved


def test_one_step_gives_the_difference_of_two_gradients():
    x = np.array([[1.0, 0], [0, 2]])
    data = {"x": x[[0] * 5], "y": [0] * 5, "x_test": x[[1]], "y_test": [1]}
    keys = (*saved(data), "clients=1", "model=linear", "rounds=1", "dtype=float64")
    module = module_of(assemble(*keys))
    gradients = [
        torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(module.parameters()))])
        for loss in (
            F.cross_entropy(module(torch.tensor(x[[k]])), torch.tensor([k])) for k in (0, 1)
        )
    ]
    found = coupled_runs(*keys, pairs=2)
    assert found.distances == pytest.approx(
        [0.1 / 5 * float((gradients[0] - gradients[1]).norm())] * 2
    )
    assert found.moved == pytest.approx(0.1 * float(gradients[0].norm()))


@pytest.mark.parametrize("name", [*METHODS, *OTHER_METHODS])
def test_any_method_can_be_measured(name):
    keys = OTHER_METHODS.get(name) or [*METHODS[name], *saved(blobs([40, 30, 50]))]
    keys = [key for key in keys if "batch_size" not in key]  # so that every sample is used
    found = coupled_runs(*keys, "rounds=3", pairs=1)
    assert 0 < found.distances[0] < found.moved


def test_the_command(capsys):
    assert main(["stability", "rounds=1", "--pairs", "2"]) == 0
    assert "Distance after changing one sample" in capsys.readouterr().out
    assert main(["stability", "--pairs", "0"]) == 2


def test_a_changed_client_that_never_trains_is_counted():
    found = coupled_runs("clients=50", "fraction=0.1", "rounds=2", "model=linear", pairs=8)
    assert found.never_sampled == (found.distances == 0).sum() > 0


def test_only_what_is_trained_counts_as_distance():
    found = coupled_runs(*OTHER_METHODS["modular_experts"], "rounds=3", "method.gate_lr=0", pairs=1)
    assert found.moved == found.distances[0] == 0
