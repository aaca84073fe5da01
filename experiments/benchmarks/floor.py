"""The least time that a round's multiplications and additions take on this machine."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.utils.flop_counter import FlopCounterMode

from experiments.benchmarks.workloads import Workload
from fedlab.core.workers import available_cores, repeatable_arithmetic
from fedlab.stacking.kernels.layers import Layout
from fedlab.stacking.kernels.library import library_for
from fedlab.stacking.kernels.program import Program
from fedlab.stacking.steps import Convolution

_SIDE = 768


def peak_flops() -> float:
    """The best rate of a large float32 product on one core, times the cores.

    It tries torch, NumPy and fedlab's kernels, since a library may leave half of a vector unused.
    """
    matrix, images = torch.randn(_SIDE, _SIDE), torch.randn(1, 64, 64, 18, 18)
    weights = {"kernel": torch.randn(1, 64, 64, 3, 3)}
    trials: list[tuple[Callable[[], object], int]] = [
        (partial(multiply, each, each), _SIDE**3)
        for multiply, each in ((torch.mm, matrix), (np.matmul, matrix.numpy()))
    ]
    if library := library_for(matrix):
        chain = [Convolution("kernel", None, (0, 0, 0, 0), (1, 1), (1, 1))]
        layout = Layout(chain, images.shape[2:], {"kernel": (64, 64, 3, 3)}, library.lanes)
        program = Program(layout, library, matrix, images[0, 0].numel())
        convolve = partial(program.forward, weights, images, np.empty(0))
        trials.append((convolve, images.shape[1] * layout.products))
    with repeatable_arithmetic(), threadpool_limits(1):
        rates = (products / min(repeat(trial, number=1, repeat=40)) for trial, products in trials)
        return available_cores() * 2 * max(rates)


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
