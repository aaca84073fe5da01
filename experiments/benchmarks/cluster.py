"""engine=ray on a head and a worker at loopback addresses, beside engine=local.

python -m experiments.benchmarks.cluster [W1 W3] [--repeats 3]
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from experiments.benchmarks.measuring import (
    FEDLAB,
    print_row,
    ratios,
    read_arguments,
    require_same_weights,
    rounded,
    rows_of,
    seconds_per_round,
    spread,
)
from experiments.benchmarks.processes import go_offline, timed
from experiments.benchmarks.workloads import WORKLOADS
from fedlab.core.workers import available_cores

_ROUNDS = 60
_numbers = count()


@contextmanager
def _cluster() -> Iterator[str]:
    """Yield the address of a head that has no core of its own, so that all work crosses Ray."""
    from ray.cluster_utils import Cluster

    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    try:
        cluster.add_node(num_cpus=available_cores())
        yield cluster.address
    finally:
        cluster.shutdown()


def _run(folder: Path, *keys: str) -> Path:
    out = folder / f"run-{next(_numbers)}"
    timed([*FEDLAB, "run", *keys, f"out={out}"], out=out)
    return out


def _speed(name: str, folder: Path, on_ray: list[str], repeats: int) -> None:
    keys = [*WORKLOADS[name].keys(name, folder), f"rounds={_ROUNDS}"]
    turns = [(_run(folder, *keys), _run(folder, *keys, *on_ray)) for _ in range(repeats)]
    gap = require_same_weights(WORKLOADS[name], turns[0], "float32")
    local, ray = ([seconds_per_round(out) for out in side] for side in zip(*turns))
    print_row(name, spread(local), spread(ray), ratios(ray, local), f"{gap:.0e}")


def _bytes(folder: Path, on_ray: list[str], clients: int, workers: int) -> None:
    keys = replace(WORKLOADS["W1"], clients=clients).keys("W1", folder)
    out = _run(folder, *keys, *on_ray, "rounds=1", f"workers={workers}")
    (crossed,) = re.findall(r"train: (\d+) bytes crossed Ray", (out / "run.log").read_text())
    one_by_one = rows_of(out)[0]["bytes_up"] + rows_of(out)[0]["bytes_down"]
    print_row(f"{clients:,}", str(workers), rounded(int(crossed) / 1e6), rounded(one_by_one / 1e6))


def main() -> None:
    names, repeats = read_arguments(__doc__, ["W1", "W3"])
    with tempfile.TemporaryDirectory() as scratch:
        go_offline(folder := Path(scratch))
        with _cluster() as address:
            on_ray = ["engine=ray", f"ray.address={address}"]
            titles = ["`local`, s per round", "`ray`", "Times as long", "Gap of the weights"]
            print_row("Workload", *titles, heading=True)
            for name in names:
                _speed(name, folder, on_ray, repeats)
            print()
            titles = ["MB that cross Ray in a round", "MB in a message for each client"]
            print_row("W1's clients", "Workers", *titles, heading=True)
            for clients, workers in ((100, 1), (100, 2), (1000, 1), (1000, 2)):
                _bytes(folder, on_ray, clients, workers)


if __name__ == "__main__":
    main()
