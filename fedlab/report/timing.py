"""The charts of a run with a clock or an asynchronous method, each as SVG text."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from fedlab.core.metrics import Metrics
from fedlab.report.plots import MOST_NAMES, as_svg, name_clients, new_axes, short

_OUTCOMES = {1: ("used", "tab:blue"), 0: ("late or lost", "tab:red")}
_SECONDS = "simulated seconds"


@as_svg
def timeline(tasks: Sequence[tuple[float, ...]], clients: Sequence[str]) -> Axes:
    """A bar for each task. Few clients have a line each, and many share the lines that are free."""
    has_names, ends = len(clients) <= MOST_NAMES, list[float]()
    axes = new_axes(f"{_SECONDS}, of the first {len(tasks)} tasks", whole_numbers=False)
    rows = np.array(sorted(tasks, key=lambda task: task[1:3])).reshape(-1, 4)
    for row in () if has_names else rows:
        row[0] = next((n for n, end in enumerate(ends) if end <= row[1]), len(ends))
        ends[int(row[0]) : int(row[0]) + 1] = [row[2]]
    for outcome, (label, colour) in (_OUTCOMES | {2: ("not finished", "silver")}).items():
        lane, start, end, _ = rows[rows[:, 3] == outcome].T
        if len(lane):
            axes.barh(lane, end - start, 0.8, start, color=colour, ec="white", lw=0.4, label=label)
    axes.set_yticks(range(len(clients) * has_names), list(map(short, clients)) * has_names)
    axes.set_ylabel("client" if has_names else "tasks at the same time")
    axes.invert_yaxis()
    return _with_legend(axes)


@as_svg
def participation(counts: NDArray[np.int64], clients: Sequence[str]) -> Axes:
    """Each client's tasks, given as [clients, 2]: the lost ones, and the used ones."""
    if len(clients) > MOST_NAMES:
        axes = new_axes("updates that were used", "clients")
        edges = np.linspace(-0.5, (most := counts[:, 1].max()) + 0.5, min(most + 2, 41))
        axes.hist(counts[:, 1], edges.tolist())
        return axes
    axes = new_axes("client", "tasks")
    for outcome, (label, colour) in _OUTCOMES.items():
        below = counts[:, 1] * (1 - outcome)
        axes.bar(range(len(clients)), counts[:, outcome], bottom=below, color=colour, label=label)
    name_clients(axes, clients)
    return _with_legend(axes)


@as_svg
def progress(rows: Sequence[Metrics], score: str) -> Axes:
    axes, wanted = new_axes(_SECONDS, score, whole_numbers=False), ("simulated_seconds", score)
    points = np.array([[row[n] for n in wanted] for row in rows if row.keys() >= set(wanted)])
    axes.plot(*points.T, marker="." if len(points) <= 40 else "")
    axes.grid(alpha=0.25)
    return axes


def _with_legend(axes: Axes) -> Axes:
    if axes.patches:
        axes.legend(fontsize=8, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes
