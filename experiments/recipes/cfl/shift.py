"""Monitoring at an operating point that training has not seen, but whose direction it has."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.base import clone

from centralized.cfl import CFLMonitor, detection_report
from centralized.cfl.moments import Array
from experiments.recipes.cfl.data import Process

_TRAINING_POINTS, _NEW_POINT = np.array([-2, 1, 0, 2, -1]), 8


def joined(runs: Iterable[Array]) -> tuple[Array, NDArray[np.intp]]:
    """The rows, and a label that tells the runs apart."""
    runs = list(runs)
    return np.concatenate(runs), np.repeat(np.arange(len(runs)), [len(run) for run in runs])


def at_a_new_operating_point(
    process: Process, template: CFLMonitor, ignore_shifts: bool, rng: Generator
) -> list[float]:
    """Detection and false-alarm rates. Five blocks of the training run move along a random
    direction, by up to twice the variables' spread, and every monitored run by eight times.

    The rates of the unmoved runs follow, because the move's own alarms count as detections too.
    """
    ((run,),) = process.training.values()
    direction = rng.standard_normal(run.shape[1]) * run.std(0)
    x, blocks = joined(np.array_split(run, len(_TRAINING_POINTS)))
    monitor = clone(template).set_params(ignore_shifts=ignore_shifts)
    monitor.fit(x + np.outer(_TRAINING_POINTS[blocks], direction), environments=blocks)
    monitor.calibrate(*joined(process.calibration))
    return [
        rate for point in (_NEW_POINT, 0) for rate in _rates(process, monitor, point * direction)
    ]


def _rates(process: Process, monitor: CFLMonitor, move: Array) -> tuple[float, float]:
    assert process.onset is not None
    reports = {
        name: detection_report(monitor.predict(x + move), process.onset, warm_up=monitor.n_lags)
        for name, x in process.monitored.items()
    }
    detected = [each.detection_rate for name, each in reports.items() if name not in process.faint]
    return float(np.mean(detected)), float(np.mean([r.false_alarm_rate for r in reports.values()]))
