"""The benchmark's check of the weights, and that its peers are given fedlab's own task."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import fedlab
from experiments.benchmarks import floor, workloads
from experiments.benchmarks.measuring import require_same_weights
from experiments.benchmarks.peers import loop
from experiments.benchmarks.peers.task import Job
from experiments.benchmarks.preparing import share_with_peers
from experiments.benchmarks.resnet import resnet18
from tests.helpers import blobs, saved


@pytest.mark.usefixtures("no_charts")
def test_the_plain_loop_reaches_fedlabs_weights_with_shuffling_and_momentum():
    data = saved(blobs([70, 5, 33], classes=10, shape=(1, 28, 28)))
    keys = [
        k for k in workloads.W4.keys("W4", Path()) if not k.startswith(("partition", "clients"))
    ]
    keys += [*data, "dtype=float64", "rounds=2"]
    ours, shared = fedlab.run(*keys).folder, share_with_peers("W4", keys, Path("shared"))
    loop.main(Job("W4", str(shared), "same", 2))
    assert require_same_weights(workloads.W4, [ours, Path("same")], "float64") < 1e-12

    np.save(shared / "orders.npy", np.load(shared / "orders.npy")[::-1])
    loop.main(Job("W4", str(shared), "reordered", 2))
    with pytest.raises(SystemExit, match="weights differ"):
        require_same_weights(workloads.W4, [ours, Path("reordered")], "float64")
    products = (2 * 784 * 64 + 3 * 64 * 10) * 108 + (784 * 64 + 64 * 10) * 60
    assert floor.round_flops(workloads.W4, shared) == 2 * products


@pytest.mark.parametrize("wrong", [2.0, torch.nan])
def test_the_check_sees_batch_statistics(wrong):
    workload, outs = replace(workloads.W5, module=lambda: nn.BatchNorm1d(2)), [Path("a"), Path("b")]
    for out, variance in zip(outs, (3.0, wrong)):
        out.mkdir()
        weights = {name: value + 1 for name, value in workload().state_dict().items()}
        save_file(weights | {"running_var": torch.full((2,), variance)}, out / "model.safetensors")
    with pytest.raises(SystemExit, match="weights differ"):
        require_same_weights(workload, outs, "float32")


def test_the_resnet_has_the_published_size():
    assert sum(weight.numel() for weight in resnet18(1000).parameters()) == 11_689_512
