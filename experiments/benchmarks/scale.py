"""Time and memory with many clients, many rounds and personal models. Linux only.

python -m experiments.benchmarks.scale [population rounds personal frozen commands] [--repeats 3]
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from experiments.benchmarks import workloads
from experiments.benchmarks.measuring import (
    FEDLAB,
    print_row,
    ratios,
    read_arguments,
    rounded,
    rows_of,
    seconds_per_round,
    spread,
)
from experiments.benchmarks.processes import timed

_SAMPLES, _INPUTS = 20, 100
_COHORTS = ((10_000, 1000), (1_000_000, 1000), (10_000, 10_000), (10_000, 100))


def _data(
    folder: Path, clients: int, inputs: int = _INPUTS, samples: int = _SAMPLES
) -> tuple[list[str], float]:
    """Keys for random data, and its megabytes."""
    rng, total = np.random.default_rng(0), clients * samples
    x, y = rng.random((total, inputs), np.float32), rng.integers(10, size=total)
    client, path = np.arange(total) // samples, folder / f"{clients}.npz"
    np.savez(path, x=x, y=y, client=client, x_test=1 - x[::_SAMPLES], y_test=y[::_SAMPLES])
    return ["data=file", f"data.path={path}", "eval.every=0", "train.batch_size=10"], x.nbytes / 1e6


def population(folder: Path, repeats: int) -> None:
    """FedAvg on an MLP 20-64-10, with 5 samples for each client."""
    data = {clients: _data(folder, clients, 20, 5) for clients in dict(_COHORTS)}
    seconds, beyond = ({case: list[float]() for case in _COHORTS} for _ in range(2))
    for repeat in range(repeats):
        for case in _COHORTS:
            (keys, megabytes), out = data[case[0]], folder / f"{case[0]}-{case[1]}-{repeat}"
            keys = [*keys, f"fraction={case[1] / case[0]}", "rounds=40", f"out={out}"]
            beyond[case].append(timed([*FEDLAB, "run", *keys], out=out).megabytes - megabytes)
            seconds[case].append(seconds_per_round(out))
    titles = ("Seconds per round", "Against the first row", "Peak MB beyond the data")
    print_row("Clients", "Per round", *titles, heading=True)
    for case, own in seconds.items():
        cells = spread(own), ratios(own, seconds[_COHORTS[0]]), rounded(max(beyond[case]))
        print_row(*(f"{count:,}" for count in case), *cells)


def _watch(keys: list[str], out: Path) -> dict[int, tuple[int, int]]:
    """By the rounds done: the most resident bytes until the next, and all bytes written so far."""
    seen, rows = dict[int, tuple[int, int]](), out / "metrics.jsonl"
    command = [*FEDLAB, "run", *keys, f"out={out}", "--quiet"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            done = rows.read_bytes().count(b"\n") if rows.exists() else 0
            most, written = seen.get(done, (0, run.io_counters().write_chars))
            seen[done] = max(most, run.memory_info().rss), written
            time.sleep(0.02)
    if run.returncode:
        sys.exit(f"{' '.join(command)} failed.")
    return seen


def rounds(folder: Path, repeats: int) -> None:
    """100 clients and a model of 1 MB, scored in each of 1,000 rounds."""
    keys = ["clients=100", "fraction=0.2", "model.hidden=[3400]", "rounds=1000"]
    seen = _watch(keys, folder / "run")
    sizes = [
        median(resident / 1e6 for done, (resident, _) in seen.items() if last - 10 <= done < last)
        for last in (20, 200, 1000)
    ]
    print(f"Resident MB near rounds 20, 200 and 1,000: {', '.join(map(rounded, sizes))}.")


def personal(folder: Path, repeats: int) -> None:
    """10,000 clients with an MLP 784-64-10 each, 500 of them in a round."""
    keys, megabytes = _data(folder, 10_000, 784)
    keys += ["method=local", "model=mlp", "fraction=0.05", "rounds=40", "checkpoint.every=1"]
    titles = ("Seconds per round", "Resident MB beyond the data", "MB written per round")
    print_row("`states.memory_mb`", *titles, heading=True)
    for budget in (3000, 200):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            seen = _watch([*keys, f"states.memory_mb={budget}"], out := Path(scratch, "run"))
            first, *_, last = sorted(done for done in seen if 5 <= done < 40)
            resident = max(size for done, (size, _) in seen.items() if done) / 1e6 - megabytes
            written = (seen[last][1] - seen[first][1]) / (last - first) / 1e6
            print_row(f"{budget:,}", *map(rounded, (seconds_per_round(out), resident, written)))


def frozen(folder: Path, repeats: int) -> None:
    """A frozen body of 100 MB under a head of 0.2 MB."""
    model = ["model=custom", f"model.factory={workloads.__file__}:frozen_body", "rounds=3"]
    titles = ("MB sent per client and round", "Checkpoints, MB", "Peak MB", "Seconds per round")
    print_row("Clients", *titles, heading=True)
    for clients in (5, 200):
        keys = [*_data(folder, clients)[0], *model, f"out={(out := folder / str(clients))}"]
        peak, row = timed([*FEDLAB, "run", *keys], out=out).megabytes, rows_of(out)[0]
        sent = (row["bytes_up"] + row["bytes_down"]) / clients / 1e6
        kept = sum(file.stat().st_size for file in out.glob("checkpoint/*")) / 1e6
        print_row(str(clients), *map(rounded, (sent, kept, peak, seconds_per_round(out))))


def commands(folder: Path, repeats: int) -> None:
    """Those that should answer at once."""
    for word in ("--help", "list"):
        seconds = []
        for _ in range(3 * repeats):
            start = time.perf_counter()
            subprocess.run([*FEDLAB, word], check=True, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - start)
        print(f"`fedlab {word}`: {spread(seconds)} s")


BENCHMARKS: dict[str, Callable[[Path, int], None]] = {
    each.__name__: each for each in (population, rounds, personal, frozen, commands)
}


def main() -> None:
    names, repeats = read_arguments(__doc__, list(BENCHMARKS))
    for name in names:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            BENCHMARKS[name](Path(scratch), repeats)


if __name__ == "__main__":
    main()
