"""FedBuff's updates per second beside FedAvg's on W1, and what its memory follows.

python -m experiments.benchmarks.asynchrony [speed] [memory] [--repeats 3]
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from experiments.benchmarks.measuring import (
    FEDLAB,
    print_row,
    ratios,
    rounded,
    run_named,
    seconds_per_round,
    spread,
)
from experiments.benchmarks.processes import timed
from experiments.benchmarks.workloads import W1

_BUFFERED = ("method=fedbuff", "method.buffer=10", "clock=phones", "eval.every=0")


def speed(folder: Path, repeats: int) -> None:
    arms = {
        "fedavg": (W1.clients, ["rounds=100"]),
        "fedbuff, buffer 10": (10, [*_BUFFERED, "rounds=1000"]),
        "fedbuff, buffer 50": (50, [*_BUFFERED, "method.buffer=50", "rounds=200"]),
    }
    rates: dict[str, list[float]] = {name: [] for name in arms}
    for repeat in range(repeats):
        for name, (updates, keys) in arms.items():
            out = folder / f"{name}-{repeat}"
            timed([*FEDLAB, "run", *W1.keys("W1", folder), *keys, f"out={out}"], out=out)
            rates[name].append(updates / seconds_per_round(out))
    print_row("Method", "Updates per second", "Against FedAvg", heading=True)
    for name, own in rates.items():
        print_row(name, spread(own), ratios(own, rates["fedavg"]))


def memory(folder: Path, repeats: int) -> None:
    """The model takes 1 MB, and the data next to nothing."""
    print_row("Clients", "Concurrency", "Rounds", "Peak MB", heading=True)
    for clients, busy, rounds in (
        (1000, 50, 100),
        (50_000, 50, 100),
        (1000, 50, 1000),
        (1000, 400, 100),
    ):
        rng, out = np.random.default_rng(0), folder / f"{clients}-{busy}-{rounds}"
        x = rng.random((3 * clients, 20), np.float32)
        np.savez(path := folder / "small.npz", x=x, y=1 * (x[:, 0] > 0.5))
        keys = ["data=file", f"data.path={path}", f"clients={clients}", "model.hidden=[500,500]"]
        keys += [*_BUFFERED, f"method.concurrency={busy}", f"rounds={rounds}", "data.max_test=200"]
        peak = timed([*FEDLAB, "run", *keys, f"out={out}"], out=out).megabytes
        print_row(*(f"{each:,}" for each in (clients, busy, rounds)), rounded(peak))


BENCHMARKS: dict[str, Callable[[Path, int], None]] = {
    each.__name__: each for each in (speed, memory)
}


def main() -> None:
    run_named(__doc__, BENCHMARKS)


if __name__ == "__main__":
    main()
