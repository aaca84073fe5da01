"""Seconds per round of `fedlab run` beside stock Flower, taking turns on the same cores.

python -m experiments.benchmarks.speed [W1 W3] [--repeats 3]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from safetensors.torch import load_file

from experiments.benchmarks import workloads
from experiments.benchmarks.workloads import WORKLOADS

_MOST_WEIGHT_DIFFERENCE = 1e-4  # float32 sums in another order; the weights move far more


def fedlab_command(name: str, data: Path, out: Path) -> list[str]:
    workload = WORKLOADS[name]
    return [
        *(sys.executable, "-m", "fedlab", "run", "method=fedavg", "data=file", f"data.path={data}"),
        *("model=custom", f"model.factory={workloads.__file__}:build", f"rounds={workload.rounds}"),
        *(f"train.lr={workloads.LEARNING_RATE}", f"train.batch_size={workload.batch_size}"),
        *("train.shuffle=false", "eval.every=0", f"out={out}"),
    ]


def flower_command(name: str, data: Path, out: Path) -> list[str]:
    return [sys.executable, "-m", "experiments.benchmarks.stock_flower", name, str(data), str(out)]


def offline_environment(home: Path) -> dict[str, str]:
    """Without this file in its home, Ray asks cloud metadata addresses as it starts."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return os.environ | {
        "HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only
    }


def seconds_per_round(command: list[str], out: Path, environment: dict[str, str]) -> float:
    """The median after the first round, which holds each simulator's start-up."""
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode or not (out / "model.safetensors").exists():
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    rows = (out / "metrics.jsonl").read_text().splitlines()
    return statistics.median(json.loads(row)["seconds"] for row in rows[1:])


def measure(name: str, repeats: int, scratch: Path) -> str:
    data, environment = scratch / "data.npz", offline_environment(scratch)
    WORKLOADS[name].write_data(data)
    seconds: dict[str, list[float]] = {"fedlab": [], "flower": []}
    difference = 0.0
    for repeat in range(repeats):
        weights = []
        for simulator, command in (("fedlab", fedlab_command), ("flower", flower_command)):
            out = scratch / f"{simulator}-{repeat}"
            seconds[simulator].append(seconds_per_round(command(name, data, out), out, environment))
            weights.append(load_file(out / "model.safetensors"))
        ours, theirs = weights
        difference = max(difference, *(float((ours[k] - theirs[k]).abs().max()) for k in theirs))
    if not difference <= _MOST_WEIGHT_DIFFERENCE:
        sys.exit(f"{name}: the final weights differ by {difference:.1e}")
    ratios = [theirs / ours for ours, theirs in zip(*seconds.values())]
    cells = [_spread(values) for values in (*seconds.values(), ratios)]
    return f"| {name} | {' | '.join(cells)} | {difference:.0e} |"


def _spread(values: list[float]) -> str:
    middle, low, high = (
        f"{float(f'{pick(values):.3g}'):g}" for pick in (statistics.median, min, max)
    )
    return f"{middle} ({low} to {high})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help="W1 or W3")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.repeats < 1 or set(options.workloads) - set(WORKLOADS):
        parser.error(f"the workloads are {', '.join(WORKLOADS)}, and --repeats is at least 1")
    if find_spec("ray") is None:
        parser.error("Flower's simulation needs Ray. In the clone: pip install -e '.[benchmarks]'")
    print("| Workload | fedlab, s/round | Flower, s/round | Times faster | Weight difference |")
    print("|---|---|---|---|---|")
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(name, options.repeats, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
