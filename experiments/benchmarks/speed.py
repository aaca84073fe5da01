"""`fedlab run` beside Flower on Ray, Apple's pfl and a plain loop, taking turns on the same cores.

python -m experiments.benchmarks.speed [W1 W2 ... W7] [--repeats 3]
"""

import json
import sys
import tempfile
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

from torch import nn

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
    weights_gap,
)
from experiments.benchmarks.peers.task import Job
from experiments.benchmarks.preparing import share_with_peers
from experiments.benchmarks.processes import go_offline, timed
from experiments.benchmarks.workloads import WORKLOADS
from fedlab.core.workers import available_cores
from fedlab.support import extras

_PEERS = {"Flower": "flower", "pfl": "apple_pfl", "loop": "loop"}
_CHECKED_ROUNDS = 2


@dataclass(frozen=True)
class Setting:
    threads: int = 1  # in each process; Flower and pfl start as many as fill the cores
    channels_last: bool = False

    def __str__(self) -> str:
        return (
            f"{self.threads} thread{'s' * (self.threads > 1)}"
            + ", channels last" * self.channels_last
        )


class Run(NamedTuple):
    setting: Setting
    out: Path
    per_round: float
    seconds: float
    megabytes: float


class Bench:
    """One workload in one precision."""

    def __init__(self, name: str, folder: Path, dtype: str, rounds: int) -> None:
        folder.mkdir()
        self._name, self._folder, self._rounds = name, folder, rounds
        self._keys = [*WORKLOADS[name].keys(name, folder), f"dtype={dtype}", f"rounds={rounds}"]
        self.data = share_with_peers(name, self._keys, folder / "shared")

    def run(self, simulator: str, setting: Setting) -> Run:
        out = self._folder / f"{simulator}-{len(list(self._folder.iterdir()))}"
        commands = [[*FEDLAB, "run", *self._keys, f"out={out}"]]
        if simulator in _PEERS:
            job = Job(self._name, str(self.data), str(out), self._rounds, **vars(setting))
            module = f"experiments.benchmarks.peers.{_PEERS[simulator]}"
            processes = available_cores() // setting.threads if simulator == "pfl" else 1
            commands = [
                [sys.executable, "-m", module, json.dumps(vars(job)), str(rank), str(processes)]
                for rank in range(processes)
            ]
        cost = timed(*commands, out=out)
        return Run(setting, out, seconds_per_round(out), cost.seconds, cost.megabytes)

    def best(self, peer: str) -> Run:
        """Tries one thread and all cores, and with the quicker, torch's other layout of images."""
        tried = [self.run(peer, Setting(threads)) for threads in {1, available_cores()}]
        quickest = min(tried, key=lambda run: run.per_round)
        if any(isinstance(layer, nn.Conv2d) for layer in WORKLOADS[self._name]().modules()):
            tried.append(self.run(peer, replace(quickest.setting, channels_last=True)))
        print(f"{peer}:", "; ".join(f"{rounded(r.per_round)} s with {r.setting}" for r in tried))
        return min(tried, key=lambda run: run.per_round)


def measure(name: str, repeats: int, scratch: Path) -> None:
    workload, peaks = WORKLOADS[name], [floor.peak_flops()]
    print(f"\n{name}: {workload.about}, {workload.rounds} rounds\n", flush=True)
    bench = Bench(name, scratch / "timed", "float32", workload.rounds)
    runs = {"fedlab": [bench.run("fedlab", Setting())]} | {p: [bench.best(p)] for p in _PEERS}
    for _ in range(repeats - 1):
        peaks.append(floor.peak_flops())
        for simulator, own in runs.items():
            own.append(bench.run(simulator, own[0].setting))
    least = floor.round_flops(workload, bench.data) / max(peaks)
    print(f"The floor is {rounded(least)} s, at {rounded(max(peaks) / 1e9)} GFLOP/s.\n")
    _print_table(runs, least)

    exact = Bench(name, scratch / "checked", "float64", _CHECKED_ROUNDS)
    checked = {simulator: [exact.run(simulator, own[0].setting)] for simulator, own in runs.items()}
    for dtype, each in (("float64", checked), ("float32", runs)):
        outs = [run.out for own in each.values() for run in own]
        by_pfl = [run.out for run in each["pfl"]]
        peers = weights_gap(workload, outs[len(each["fedlab"]) :], by_pfl)
        gap = require_same_weights(workload, outs, dtype, by_pfl, peers)
        print(
            f"In {dtype}, the weights differ by {gap:.0e} of the distance trained, and by "
            f"{peers:.0e} among the peers.",
            flush=True,
        )


def _print_table(runs: dict[str, list[Run]], least: float) -> None:
    titles = ("Seconds per round", "fedlab is faster by", "Times the floor", "Whole process, s")
    print_row("Simulator", *titles, "Peak MB", heading=True)
    ours = [run.per_round for run in runs["fedlab"]]
    for simulator, own in runs.items():
        per_round, is_peer = [run.per_round for run in own], simulator in _PEERS
        print_row(
            simulator + f", {own[0].setting}" * is_peer,
            spread(per_round),
            ratios(per_round, ours) if is_peer else "",
            rounded(median(per_round) / least),
            spread([run.seconds for run in own]),
            spread([run.megabytes for run in own]),
        )
    print()


def main() -> None:
    names, repeats = read_arguments(__doc__, [name for name in WORKLOADS if name[0] == "W"])
    if missing := [name for name in ("ray", "pfl") if find_spec(name) is None]:
        command = extras.install_command("pfl")
        sys.exit(f"The peers need {missing[0]}. Under Python 3.11 or 3.12, run: {command}")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            go_offline(Path(scratch))
            measure(name, repeats, Path(scratch))


if __name__ == "__main__":
    main()
