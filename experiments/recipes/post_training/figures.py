"""Figures with intervals: over the seeds, or with one seed over the test questions."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedlab.core.intervals import estimate
from fedlab.report import plots

History = Sequence[Mapping[str, float]]


def units(top: ArrayLike, bottom: ArrayLike = 1) -> NDArray[np.float64]:
    """Return independent values whose mean is sum(top) / sum(bottom), given [seed, question].

    With one seed they are the questions' terms of the linearised ratio, so that their Student
    interval is the delta method's. The values of two arms are paired. They are NaN if `bottom` is
    all zero.
    """
    top, bottom = np.broadcast_arrays(np.asarray(top, float), np.asarray(bottom, float))
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = top.sum(1) / bottom.sum(1)
        return ratios if len(top) > 1 else ratios + (top - ratios * bottom)[0] / bottom.mean()


def shown(values: NDArray[np.float64], form: str = ".3f") -> str:
    """Format a mean with its interval. Equal values say nothing of the spread, and get none."""
    if np.isnan(values).any():
        return "no cases"
    return estimate(values if np.ptp(values) else values[:1], form)


def about_intervals(seeds: int) -> str:
    over = f"{seeds} seeds" if seeds > 1 else "the test questions, for one training"
    return f"Intervals are 95%, over {over}."


def training_curves(histories: Mapping[str, Sequence[History]], name: str, label: str) -> str:
    """Plot the metric `name` for each arm, at the steps where every seed has it."""
    lines = {}
    for arm, seeds in histories.items():
        steps = [rows for rows in zip(*seeds) if all(name in row for row in rows)]
        if steps:
            values = np.array([[row[name] for row in rows] for rows in steps]).T
            lines[arm] = (np.array([rows[0]["round"] for rows in steps]), values)
    last = max((len(rows) for seeds in histories.values() for rows in seeds), default=1)
    ticks = range(0, last + 1, -(-last // 5))
    empty = {"no cases": (np.zeros(0), np.zeros(0))}
    return plots.bands("step", label, lines or empty, xticks=ticks)
