"""`fedlab run` beside Flower on Ray, Apple's pfl and a plain loop, taking turns on the same cores.

python -m experiments.benchmarks.speed [W1 W2 W3 W4 W5] [--repeats 3]
"""

import itertools
import json
import sys
import tempfile
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

from experiments.benchmarks import floor
from experiments.benchmarks.measuring import (
    FEDLAB,
    print_row,
    ratios,
    read_arguments,
    require_same_weights,
    rounded,
    seconds_per_round,
    spread,
)
from experiments.benchmarks.peers.task import Job
from experiments.benchmarks.preparing import share_with_peers
from experiments.benchmarks.processes import go_offline, timed
from experiments.benchmarks.workloads import WORKLOADS
from fedlab.workers import available_cores

_PEERS = {"Flower": "flower", "pfl": "apple_pfl", "loop": "loop"}
_CHECKED_ROUNDS = 2


class Run(NamedTuple):
    out: Path
    per_round: float
    seconds: float
    megabytes: float


@dataclass
class Bench:
    """One workload in one precision."""

    name: str
    folder: Path
    dtype: str
    rounds: int
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def __post_init__(self) -> None:
        self.folder.mkdir()
        keys = WORKLOADS[self.name].keys(self.name, self.folder)
        self.keys = [key for key in keys if not key.startswith("rounds=")]
        self.keys += [f"dtype={self.dtype}", f"rounds={self.rounds}"]
        self.data = share_with_peers(self.name, self.keys, self.folder / "shared")

    def run(self, simulator: str, threads: int) -> Run:
        """A peer fills the cores with processes of `threads` each, if it can."""
        out = self.folder / str(next(self._numbers))
        if simulator == "fedlab":
            commands = [[*FEDLAB, "run", *self.keys, f"out={out}"]]
        else:
            job = json.dumps(vars(Job(self.name, str(self.data), str(out), self.rounds, threads)))
            module = f"experiments.benchmarks.peers.{_PEERS[simulator]}"
            processes = available_cores() // threads if simulator == "pfl" else 1
            commands = [
                [sys.executable, "-m", module, job, str(rank), str(processes)]
                for rank in range(processes)
            ]
        cost = timed(*commands, out=out)
        return Run(out, seconds_per_round(out), cost.seconds, cost.megabytes)


def measure(name: str, repeats: int, scratch: Path) -> None:
    workload = WORKLOADS[name]
    bench = Bench(name, scratch / "timed", "float32", workload.rounds)
    runs, threads, peaks = {"fedlab": [bench.run("fedlab", 0)]}, {"fedlab": 0}, [floor.peak_flops()]
    for peer in _PEERS:  # the first turn tries each setting, and the best one stays
        tried = {count: bench.run(peer, count) for count in {1, available_cores()}}
        threads[peer] = min(tried, key=lambda count: tried[count].per_round)
        runs[peer] = [tried[threads[peer]]]
    for _ in range(repeats - 1):
        peaks.append(floor.peak_flops())
        for simulator, count in threads.items():
            runs[simulator].append(bench.run(simulator, count))

    least = floor.round_flops(workload, bench.data) / max(peaks)
    print(f"\n{name}: {workload.about}, {workload.rounds} rounds\n")
    titles = ("Seconds per round", "fedlab is faster by", "Times the floor", "Whole process, s")
    print_row("Simulator", *titles, "Peak MB", heading=True)
    ours = [run.per_round for run in runs["fedlab"]]
    for simulator, own in runs.items():
        per_round, is_peer = [run.per_round for run in own], simulator in _PEERS
        print_row(
            simulator + f", {threads[simulator]} thread(s) per process" * is_peer,
            spread(per_round),
            ratios(per_round, ours) if is_peer else "",
            rounded(median(per_round) / least),
            spread([run.seconds for run in own]),
            spread([run.megabytes for run in own]),
        )
    print(f"\nThe floor is {rounded(least)} s, at {rounded(max(peaks) / 1e9)} GFLOP/s.", flush=True)

    outs = [run.out for own in runs.values() for run in own]
    exact = Bench(name, scratch / "checked", "float64", _CHECKED_ROUNDS)
    checked = [exact.run(simulator, count).out for simulator, count in threads.items()]
    for dtype, each in (("float64", checked), ("float32", outs)):
        gap = require_same_weights(workload, each, dtype)
        print(f"In {dtype}, the weights differ by {gap:.0e} of the distance trained.", flush=True)


def main() -> None:
    names, repeats = read_arguments(__doc__, [name for name in WORKLOADS if name[0] == "W"])
    if missing := [name for name in ("ray", "pfl") if find_spec(name) is None]:
        sys.exit(f"The peers need {missing[0]}. In the clone: pip install -e '.[benchmarks]'")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            go_offline(Path(scratch))
            measure(name, repeats, Path(scratch))


if __name__ == "__main__":
    main()
