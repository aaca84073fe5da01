"""HA-IMVC's time and memory against the samples, on views as wide as mfeat's, half missing.

python -m experiments.benchmarks.clustering
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from centralized.ha_imvc import HAIMVC, clustering_accuracy
from centralized.ha_imvc.evaluation import thinned
from experiments.benchmarks.measuring import print_row, rounded
from experiments.benchmarks.processes import timed

_WIDTHS, _CLUSTERS, _SAMPLES = (76, 216, 64, 240, 47, 6), 10, (6_250, 25_000, 100_000)


def fit(samples: int, out: Path) -> None:
    rng, classes = np.random.default_rng(0), np.arange(samples) % _CLUSTERS
    views = [rng.standard_normal((samples, width)) for width in _WIDTHS]
    for x in views:
        for cluster in range(_CLUSTERS):
            x[cluster::_CLUSTERS] += 0.7 * rng.standard_normal(x.shape[1])
    mask = thinned(np.ones((samples, len(views)), bool), 0.5, "cells", np.random.RandomState(0))
    start = time.perf_counter()
    labels = HAIMVC(_CLUSTERS, random_state=0).fit_predict(views, mask=mask)
    out.write_text(f"{time.perf_counter() - start} {clustering_accuracy(classes, labels)}")


def main() -> None:
    titles = ("Samples", "Seconds", "Per sample, against the first", "Peak MB", "Of which data")
    print_row(*titles, "Accuracy", heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        out, per_sample = Path(scratch, "result"), []
        for samples in _SAMPLES:
            cost = timed([sys.executable, "-m", __spec__.name, str(samples), str(out)])
            seconds, accuracy = map(float, out.read_text().split())
            per_sample.append(seconds / samples)
            megabytes = (cost.megabytes, 8 * samples * sum(_WIDTHS) / 1e6)
            figures = (seconds, per_sample[-1] / per_sample[0], *megabytes, accuracy)
            print_row(f"{samples:,}", *map(rounded, figures))


if __name__ == "__main__":
    fit(int(sys.argv[1]), Path(sys.argv[2])) if sys.argv[1:] else main()
