"""Monitoring at an operating point that training has not seen, but whose direction it has."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.base import clone

from centralized.cfl import CFLMonitor, detection_report
from centralized.cfl.moments import Array
from experiments.recipes.cfl import baselines
from experiments.recipes.cfl.data import Process

_TRAINING_POINTS, _NEW_POINT = np.array([-2, 1, 0, 2, -1]), 8
Alarms = Callable[[Array], Any]


def joined(runs: Iterable[Array]) -> tuple[Array, NDArray[np.intp]]:
    """The rows, and a label that tells the runs apart."""
    runs = list(runs)
    return np.concatenate(runs), np.repeat(np.arange(len(runs)), [len(run) for run in runs])


def at_a_new_operating_point(
    process: Process, template: CFLMonitor, rng: Generator, longest: int | None
) -> dict[str, list[float]]:
    """Each monitor's detection and false-alarm rates. Five blocks of the training run move along a
    random direction, by up to twice the variables' spread, and every monitored run by eight times.

    The rates of the unmoved runs follow, because the move's own alarms count as detections too.
    The baselines are tuned anew on the moved blocks, with windows of up to `longest` rows.
    """
    ((run,),) = process.training.values()
    direction = rng.standard_normal(run.shape[1]) * run.std(0)
    parts = np.array_split(run, len(_TRAINING_POINTS))
    moved = [part + point * direction for part, point in zip(parts, _TRAINING_POINTS)]
    (x, blocks), monitors = joined(moved), dict[str, tuple[Alarms, int]]()
    for name, ignore in (("CFL", True), ("CFL, ignore_shifts=false", False)):
        monitor = clone(template).set_params(ignore_shifts=ignore).fit(x, environments=blocks)
        monitors[name] = monitor.calibrate(*joined(process.calibration)).predict, monitor.n_lags
    rivals = baselines.rivals(moved, process.calibration, template, lambda: rng, longest)
    for name, rival in rivals.items():
        if rival:
            monitors[name] = rival.alarms, max(template.n_lags, rival.window - 1)
    return {
        name: [
            rate for point in (_NEW_POINT, 0) for rate in _rates(process, *own, point * direction)
        ]
        for name, own in monitors.items()
    }


def _rates(process: Process, alarms: Alarms, warm_up: int, move: Array) -> tuple[float, float]:
    assert process.onset is not None
    reports = {
        name: detection_report(alarms(x + move), process.onset, warm_up=warm_up)
        for name, x in process.monitored.items()
    }
    detected = [each.detection_rate for name, each in reports.items() if name not in process.faint]
    return float(np.mean(detected)), float(np.mean([r.false_alarm_rate for r in reports.values()]))
