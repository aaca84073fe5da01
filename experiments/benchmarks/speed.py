"""Seconds per round of `fedlab run` beside stock Flower, taking turns on the same cores.

python -m experiments.benchmarks.speed [W1 W3] [--repeats 3]
"""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from experiments.benchmarks.measuring import (
    fedlab_command,
    go_offline,
    read_arguments,
    seconds_per_round,
    spread,
    timed,
    weight_difference,
)
from experiments.benchmarks.workloads import WORKLOADS

_SIMULATED = ("W1", "W3")


def flower_command(name: str, data: Path, out: Path) -> list[str]:
    return [sys.executable, "-m", "experiments.benchmarks.stock_flower", name, str(data), str(out)]


def measure(name: str, repeats: int, scratch: Path) -> str:
    go_offline(scratch)
    WORKLOADS[name].write_data(data := scratch / "data.npz")
    seconds: dict[str, list[float]] = {"fedlab": [], "flower": []}
    outs = []
    for repeat in range(repeats):
        for simulator, command in (("fedlab", fedlab_command), ("flower", flower_command)):
            outs.append(out := scratch / f"{simulator}-{repeat}")
            timed(command(name, data, out), out)
            seconds[simulator].append(seconds_per_round(out))
    ratios = [theirs / ours for ours, theirs in zip(*seconds.values())]
    cells = [spread(values) for values in (*seconds.values(), ratios)]
    return f"| {name} | {' | '.join(cells)} | {weight_difference(outs):.0e} |"


def main() -> None:
    names, repeats = read_arguments(__doc__, _SIMULATED)
    if find_spec("ray") is None:
        sys.exit("Flower's simulation needs Ray. In the clone: pip install -e '.[benchmarks]'")
    print("| Workload | fedlab, s/round | Flower, s/round | Times faster | Weight difference |")
    print("|---|---|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(name, repeats, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
