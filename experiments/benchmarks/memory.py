"""Resident memory at round 200 against round 20: 100 clients and a model of 1 MB. Linux only.

python -m experiments.benchmarks.memory
"""

import os
import statistics
from pathlib import Path

from fedlab.config.compose import compose
from fedlab.federation import Federation
from fedlab.workers import single_threaded_operators


def resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    sizes = []
    with single_threaded_operators():
        federation = Federation.assemble(compose(["clients=100", "model.hidden=[3400]"]))
        for server_round in range(1, 201):
            federation.train(server_round)
            federation.evaluate(server_round)
            sizes.append(resident_megabytes())
    early, late = statistics.median(sizes[10:20]), statistics.median(sizes[190:])
    print(f"Rounds 11-20: {early:.0f} MB. Rounds 191-200: {late:.0f} MB. Ratio {late / early:.3f}.")


if __name__ == "__main__":
    main()
