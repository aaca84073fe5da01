"""What the benchmarks share: commands, a quiet environment, and the check of the weights."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import load_file

from experiments.benchmarks import workloads
from fedlab.deploy.machine import flower_environment

FEDLAB = (sys.executable, "-m", "fedlab")
_MOST_WEIGHT_DIFFERENCE = 1e-4  # float32 sums in another order; the weights move far more


def fedlab_command(name: str, data: Path, out: Path) -> list[str]:
    workload = workloads.WORKLOADS[name]
    return [
        *(*FEDLAB, "run", "method=fedavg", "data=file", f"data.path={data}"),
        *("model=custom", f"model.factory={workloads.__file__}:build", f"rounds={workload.rounds}"),
        *(f"train.lr={workloads.LEARNING_RATE}", f"train.batch_size={workload.batch_size}"),
        *("train.shuffle=false", "eval.every=0", f"out={out}"),
    ]


def go_offline(home: Path) -> None:
    """For all commands from here on. Without this file, Ray asks cloud metadata addresses."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ |= flower_environment(home / "flower") | {
        "HOME": str(home),
        "RAY_ADDRESS": "local",  # and no cluster that was once started on this machine
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only
    }


def timed(command: Sequence[str], out: Path | None = None) -> float:
    """Seconds for the whole process. `flwr run` exits with 0 whatever happens, hence `out`."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    if done.returncode or (out and not (out / "model.safetensors").exists()):
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.perf_counter() - start


def seconds_per_round(out: Path) -> float:
    """The median after the first round, which holds each runtime's start-up."""
    rows = (out / "metrics.jsonl").read_text().splitlines()
    return statistics.median(json.loads(row)["seconds"] for row in rows[1:])


def weight_difference(outs: Sequence[Path]) -> float:
    """Stops the benchmark unless all runs reached the same weights."""
    first, *others = (load_file(out / "model.safetensors") for out in outs)
    gaps = [float((first[k] - other[k]).abs().max()) for other in others for k in first]
    if not all(gap <= _MOST_WEIGHT_DIFFERENCE for gap in gaps):
        sys.exit(f"The final weights differ by {max(gaps):.1e}.")
    return max(gaps)


def spread(values: Sequence[float]) -> str:
    middle, low, high = (
        f"{float(f'{pick(values):.3g}'):g}" for pick in (statistics.median, min, max)
    )
    return f"{middle} ({low} to {high})"


def read_arguments(description: str | None, known: Sequence[str]) -> tuple[list[str], int]:
    """The benchmarks named on the command line, and the number of repeats."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", default=list(known), help=" or ".join(known))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.repeats < 1 or set(options.names) - set(known):
        parser.error(f"the choices are {', '.join(known)}, and --repeats is at least 1")
    return options.names, options.repeats
