"""The least time that a round's multiplications and additions take on this machine."""

import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from experiments.benchmarks.workloads import Workload
from fedlab.core.workers import available_cores, single_threaded_operators

_SIDE = 768


def peak_flops() -> float:
    """The best of many large float32 matrix products on one core, times the cores."""
    matrix, seconds = torch.randn(_SIDE, _SIDE), []
    with single_threaded_operators():
        for _ in range(40):
            start = time.perf_counter()
            torch.mm(matrix, matrix)
            seconds.append(time.perf_counter() - start)
    return available_cores() * 2 * _SIDE**3 / min(seconds)


def round_flops(workload: Workload, data: Path) -> float:
    """Those of the products and convolutions alone, as torch counts them."""
    module, pair = workload(), torch.zeros(2, *workload.shape)
    with FlopCounterMode(display=False) as counter:
        logits = module(pair)
        forward = counter.get_total_flops() / len(pair)
        logits.sum().backward()
        both = counter.get_total_flops() / len(pair)
    train, test = (np.load(data / f"{split}_sizes.npy").sum() for split in ("train", "test"))
    return float(both * train + forward * test * workload.is_real)
