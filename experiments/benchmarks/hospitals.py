"""What secure sums, DP-SGD and a large model cost. The nodes are real, on loopback. Linux only.

python -m experiments.benchmarks.hospitals [records] [secure] [large] [--repeats 3]
"""

import copy
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import torch
from opacus import PrivacyEngine
from safetensors.torch import load_file
from torch.utils.data import DataLoader, TensorDataset

from experiments.benchmarks.measuring import (
    FEDLAB,
    print_row,
    ratios,
    rounded,
    run_named,
    seconds_per_round,
    spread,
)
from experiments.benchmarks.processes import go_offline, timed
from experiments.benchmarks.workloads import CLASSES, W1, W2, Workload
from fedlab.deploy.machine import free_port
from fedlab.deploy.prepare import prepare


def _schema(folder: Path) -> str:
    (path := folder / "schema.yaml").write_text(f"classes: {list(range(CLASSES))}")
    return f"data.schema={path}"


def by_opacus(workload: Workload, data: Path, mode: str) -> float:
    """Return a round's seconds, client by client. The model is wrapped once, outside the time."""
    with np.load(data) as arrays:
        x, y = (torch.from_numpy(arrays[n]).unflatten(0, (workload.clients, -1)) for n in "xy")
    module, seconds = workload(), []
    model, optimizer, *more, loader = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), workload.lr),
        data_loader=DataLoader(TensorDataset(x[0], y[0]), workload.batch_size),
        noise_multiplier=1,
        max_grad_norm=1,
        grad_sample_mode=mode,
    )
    loss, shared = (
        more[0] if more else torch.nn.CrossEntropyLoss(),
        copy.deepcopy(module.state_dict()),
    )
    for _ in range(3):
        start, total = time.perf_counter(), {n: torch.zeros_like(w) for n, w in shared.items()}
        for inputs, labels in zip(x, y):
            module.load_state_dict(shared)
            for rows in (rows for rows in loader.batch_sampler if rows):
                optimizer.zero_grad()
                loss(model(inputs[rows]), labels[rows]).backward()
                optimizer.step()
            for name, weight in module.state_dict().items():
                total[name] += weight / workload.clients
        shared = total
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def records(folder: Path, repeats: int) -> None:
    warnings.simplefilter("ignore")
    print_row(
        "Workload",
        "Ours, ms",
        "Opacus, ms",
        "Times",
        "Its ghost clipping, ms",
        "Times",
        heading=True,
    )
    for name, workload in (("W1", W1), ("W2", W2)):
        keys = [*workload.keys(name, folder), _schema(folder), "privacy=records"]
        ours, hooks, ghost = list[float](), list[float](), list[float]()
        for repeat in range(repeats):
            timed([*FEDLAB, "run", *keys, f"out={(out := folder / f'{name}-{repeat}')}"], out=out)
            ours.append(1000 * seconds_per_round(out))
            for theirs, mode in ((hooks, "hooks"), (ghost, "ghost")):
                theirs.append(1000 * by_opacus(workload, folder / "data.npz", mode))
        cells = (cell for each in (hooks, ghost) for cell in (spread(each), ratios(each, ours)))
        print_row(name, spread(ours), *cells)


@contextmanager
def _federation(folder: Path, nodes: int, inputs: int) -> Iterator[list[str]]:
    """Yield the command of a run on nodes that each have 50 samples to train on."""
    go_offline(folder)
    rng = np.random.default_rng(0)
    for node in range(nodes):
        x, y = rng.random((100, inputs), np.float32), np.arange(100) % CLASSES
        np.savez(folder / f"{node}.npz", x=x[:50], y=y[:50], x_test=x[50:], y_test=y[50:])
    prepare(root := folder / "fed", str(nodes), "127.0.0.1", free_port(), f"{folder}/{{name}}.npz")
    timed([*FEDLAB, "federation", "up", str(root)])
    try:
        keys = ("engine=deploy", f"deploy.federation={root}", "data=file", _schema(folder))
        yield [*FEDLAB, "run", *keys]
    finally:
        timed([*FEDLAB, "federation", "down", str(root)])


def secure(folder: Path, repeats: int) -> None:
    """W1's model on three nodes. Each round trains and scores, and so is two sums."""
    seconds: dict[str, list[float]] = {"mean": [], "secure": []}
    with _federation(folder, 3, 784) as run:
        for repeat in range(repeats):
            for name, own in seconds.items():
                keys = ("rounds=5", "train.batch_size=10", "train.lr=0.05", f"aggregator={name}")
                timed([*run, *keys, f"out={(out := folder / f'{name}-{repeat}')}"], out=out)
                own.append(seconds_per_round(out))
    plain, masked = (load_file(folder / f"{name}-0" / "model.safetensors") for name in seconds)
    gap = max(float((plain[name] - masked[name]).abs().max()) for name in plain)
    print_row("Plain, seconds", "Secure, seconds", "Times", "Largest difference", heading=True)
    print_row(
        *map(spread, seconds.values()), ratios(seconds["secure"], seconds["mean"]), f"{gap:.0e}"
    )


def large(folder: Path, repeats: int) -> None:
    """A model of 500 MB, nearly all in one matrix, for two rounds on two nodes."""
    with _federation(folder, 2, 100) as run:
        server = psutil.Process(int((folder / "fed/server/pid").read_text()))

        def megabytes() -> float:
            total = 0
            for process in (server, *server.children(recursive=True)):
                with suppress(psutil.Error):
                    total += process.memory_info().rss
            return total / 1e6

        keys = ("rounds=2", "model.hidden=[11125,11125]", "train.batch_size=25", "train.lr=0.001")
        before, peak, start = megabytes(), 0.0, time.perf_counter()
        with subprocess.Popen([*run, *keys, f"out={folder / 'run'}"], stdout=sys.stderr) as process:
            while process.poll() is None:
                peak = max(peak, megabytes())
                time.sleep(0.02)
        if process.returncode:
            sys.exit("The run failed.")
        seconds = time.perf_counter() - start
        time.sleep(5)
        model, after = (folder / "run" / "model.safetensors").stat().st_size / 1e6, megabytes()
    print_row(
        "Model, MB",
        "Server before",
        "At its peak",
        "Times the model",
        "After",
        "Seconds",
        heading=True,
    )
    print_row(*map(rounded, (model, before, peak, peak / model, after, seconds)))


BENCHMARKS: dict[str, Callable[[Path, int], None]] = {
    each.__name__: each for each in (records, secure, large)
}


def main() -> None:
    run_named(__doc__, BENCHMARKS)


if __name__ == "__main__":
    main()
