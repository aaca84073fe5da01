import threading

import numpy as np
import pytest
import torch

import fedlab
from fedlab.cli import commands
from fedlab.composing.federated import compose
from fedlab.core import memory
from tests.helpers import assemble

HUGE = 10**13


@pytest.mark.parametrize(
    "keys",
    [
        "model.hidden=[100000000000]",
        "method=multitask clients=1000000000",
        f"model=cnn model.channels=[{HUGE}]",
        f"model=cnn model.kernel={HUGE}",
        f"method=fml method.proxy_hidden=[{HUGE}]",
        f"method=rfl method.rules={HUGE}",
        f"method=multitask data.dimension={HUGE}",
        f"method=multitask data.test_samples={HUGE}",
        f"method=modular_experts model=transformer model.width={HUGE}",
        f"method=modular_experts model=transformer model.layers={HUGE}",
    ],
)
def test_a_size_that_cannot_fit_is_bad_input_and_is_named(keys, capsys):
    assert commands.main(["run", *keys.split()]) == 2
    message = " ".join(capsys.readouterr().err.split())
    assert keys.split()[-1] in message
    assert "of memory" in message


def test_a_size_that_the_system_would_grant_and_then_kill_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**6)
    assemble("model.hidden=[500]")
    with pytest.raises(fedlab.InputError, match="this machine has 1 MB"):
        assemble("model.hidden=[500,500]")


@pytest.mark.parametrize("shape", [(30,), (9, 7), (3, 9, 7), (9, 7, 3)])
@pytest.mark.parametrize(
    "keys", ["model=linear", "model.hidden=[9,20]", "model=cnn model.kernel=4"]
)
def test_the_estimate_counts_the_models_own_matrices(keys, shape):
    options = compose(keys.split()).model
    matrices = [w for w in options.build(shape, 5).parameters() if w.ndim > 1]
    assert options.sizes(shape, 5)[0] == sum(w.numel() for w in matrices)


@pytest.mark.parametrize("empty", [np.empty, torch.empty])
@pytest.mark.parametrize("shape", [(10**17,), (10**17, 10**17)])
def test_a_failed_allocation_names_the_largest_sizes(empty, shape):
    config = compose(["method=rfl", f"method.rules={HUGE}", f"seed={HUGE + 1}"])
    with (
        pytest.raises(fedlab.InputError, match=f"sizes are method.rules={HUGE}"),
        memory.explaining_failed_allocations(config),
    ):
        empty(shape)
    with (
        pytest.raises(RuntimeError, match="negative"),
        memory.explaining_failed_allocations(config),
    ):
        torch.empty(-1)


def test_no_more_threads_start_than_there_are_clients():
    federation = assemble("clients=3", "workers=500", "engine=messages")
    before = threading.active_count()
    federation.train(1)
    assert 0 < threading.active_count() - before <= 3
    federation.engine.close()
