"""W1 to W7 on a GPU, beside a plain loop on the same GPU. It downloads nothing.

python -m experiments.benchmarks.gpu [W1 W2 ...] [--repeats 3]
"""

import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from experiments.benchmarks.measuring import (
    TOLERANCES,
    print_row,
    read_arguments,
    rounded,
)
from experiments.benchmarks.workloads import WORKLOADS, Workload
from fedlab.composing.federated import compose
from fedlab.core.workers import repeatable_arithmetic
from fedlab.data.federated import Shards
from fedlab.rounds.federation import Federation

_DEVICE = os.environ.get("FEDLAB_TEST_GPU", "cuda")
_UNEQUAL = 60_000  # random samples in place of W4's Fashion-MNIST, which would be downloaded


def _federation(name: str, folder: Path, dtype: str) -> Federation:
    workload = WORKLOADS[name]
    keys = replace(workload, samples=workload.samples or _UNEQUAL // workload.clients).keys(
        name, folder
    )
    if workload.is_real:
        arrays, rng = dict(np.load(folder / "data.npz")), np.random.default_rng(0)
        shares = rng.dirichlet(np.ones(workload.clients))
        arrays["client"] = np.sort(rng.choice(workload.clients, _UNEQUAL, p=shares))
        np.savez(folder / "data.npz", **arrays)
    with repeatable_arithmetic():
        return Federation.assemble(compose([*keys, f"device={_DEVICE}", f"dtype={dtype}"]))


def _plain_round(workload: Workload, model: nn.Module, shards: Shards) -> None:
    live, sizes = model.state_dict(), shards.sizes.tolist()
    start = {name: value.clone() for name, value in live.items() if value.is_floating_point()}
    sums = {name: torch.zeros_like(value) for name, value in start.items()}
    for x, y in zip(shards.x.split(sizes), shards.y.split(sizes)):
        optimizer = torch.optim.SGD(model.parameters(), workload.lr, workload.momentum)
        for inputs, labels in zip(x.split(workload.batch_size), y.split(workload.batch_size)):
            optimizer.zero_grad()
            F.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        for name, value in start.items():
            sums[name].add_(live[name], alpha=len(y) / len(shards.y))
            live[name].copy_(value)
    model.load_state_dict(sums, strict=False)


def _race(name: str, folder: Path, dtype: str, rounds: int) -> tuple[list[float], float, str]:
    """Return each side's median round after the first, the gap of the weights, and the path.

    The loop has torch's default kernels, which may be less exact than fedlab's.
    """
    workload, federation = WORKLOADS[name], _federation(name, folder, dtype)
    model, seconds = workload().to(federation.setup.like), np.zeros((rounds, 2))
    initial = parameters_to_vector(model.parameters()).detach()
    for done, row in enumerate(seconds):
        row[0] = _clock()
        with repeatable_arithmetic():
            federation.train(done + 1)
        row[1] = _clock()
        _plain_round(workload, model, federation.data.splits["train"])
        row[:] = row[1] - row[0], _clock() - row[1]
    federation.engine.close()
    ours = torch.cat([federation.strategy.model[n].flatten() for n, _ in model.named_parameters()])
    theirs = parameters_to_vector(model.parameters()).detach()
    gap = float((ours - theirs).norm() / (theirs - initial).norm())
    return (
        [median(side[1:] or side) for side in seconds.T.tolist()],
        gap,
        federation.engine.paths[0],
    )


def _clock() -> float:
    if _DEVICE != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter()


def main() -> None:
    names, repeats = read_arguments(__doc__, [name for name in WORKLOADS if name[0] == "W"])
    print(torch.cuda.get_device_name() if _DEVICE != "cpu" else "On the CPU", end="\n\n")
    titles = ("fedlab, s per round", "Plain loop", "Times faster", "Gap in float64", "Path")
    print_row("Workload", *titles, heading=True)
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            (ours, theirs), _, path = _race(name, Path(scratch), "float32", 1 + repeats)
            gap = _race(name, Path(scratch), "float64", 1)[1]
        print_row(name, *map(rounded, (ours, theirs, theirs / ours)), f"{gap:.0e}", path)
        if not gap <= TOLERANCES["float64"]:
            sys.exit(f"{name}: fedlab and the loop end at different weights.")


if __name__ == "__main__":
    main()
