"""compare.html and the figures: each row's score against rounds, bytes and time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from fedlab.core.intervals import half_width
from fedlab.report.plots import as_files, as_svg, new_axes, short
from fedlab.report.templates import render
from fedlab.sweeps.grouping import Group
from fedlab.sweeps.tables import Table

_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17becf")
_DASHES = {"-": "solid", "--": "dashed", ":": "dotted"}
_STYLES = [(colour, dash) for dash in _DASHES for colour in _COLOURS]
_SPENT = {"round": (), "bytes sent, both ways": ("bytes_up", "bytes_down"), "seconds": ("seconds",)}
_SIMULATED = "simulated seconds"
_FILES = {"round": "rounds"}


def render_comparison(table: Table, groups: dict[str, Group], metric: str, has_charts: bool) -> str:
    drawn = list(groups.values())[: len(_STYLES)]
    shared = {
        key: value
        for key, value in drawn[0].settings.items()
        if all(group.settings.get(key, ...) == value for group in groups.values())
    }
    return render(
        "comparison.html.jinja",
        table=table,
        metric=metric,
        charts={
            axis: as_svg(_curves)(drawn, metric, axis) for axis in _axes(drawn, metric) * has_charts
        },
        legend=[(name, colour, _DASHES[dash]) for name, (colour, dash) in zip(groups, _STYLES)],
        shared=shared,
        folders={
            name: [run.folder.name for run in group.runs.values()] for name, group in groups.items()
        },
    )


def figures(rows: list[tuple[str, Group]], metric: str) -> dict[str, bytes]:
    """Return the page's charts with a legend, as files for a paper."""
    titles, groups = zip(*rows[: len(_STYLES)])

    def with_legend(axis: str) -> Axes:
        axes, names = _curves(list(groups), metric, axis), [short(each, 48) for each in titles]
        columns = max(1, 64 // (max(map(len, names)) + 7))
        axes.figure.set_size_inches(5.4, 3.2 + 0.17 * (len(names) // columns))  # type: ignore[union-attr]
        axes.legend(
            axes.lines,
            names,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=columns,
            fontsize=8,
        )
        return axes

    return {
        f"compare-{_FILES.get(axis, axis.split()[0])}.{ending}": content
        for axis in _axes(list(groups), metric)
        for ending, content in as_files(with_legend, axis).items()
    }


def _axes(groups: list[Group], metric: str) -> list[str]:
    if not any(metric in run.history[-1] for group in groups for run in group.runs.values()):
        return []
    return [*_SPENT, *[_SIMULATED] * all(group.has("simulated_seconds") for group in groups)]


def _spent(rows: list[dict[str, Any]], axis: str) -> Any:
    if axis == _SIMULATED:
        return [row.get("simulated_seconds", np.nan) for row in rows]
    return np.cumsum([sum(row[key] for key in _SPENT[axis]) if _SPENT[axis] else 1 for row in rows])


def _curves(groups: list[Group], metric: str, axis: str) -> Axes:
    axes = new_axes(axis, metric, whole_numbers=axis == "round")
    for group, (colour, dash) in zip(groups, _STYLES):
        shortest = min(len(run.history) for run in group.runs.values())  # if rounds was tuned
        histories = [run.history[:shortest] for run in group.runs.values()]
        scored = [
            index
            for index, rows in enumerate(zip(*histories))
            if all(metric in row for row in rows)
        ]
        x = np.mean([_spent(rows, axis) for rows in histories], 0)[scored]
        scores = np.array([[rows[index][metric] for index in scored] for rows in histories])
        y, spread = scores.mean(0), half_width(scores)
        if len(x) and not x[-1]:  # it sends nothing
            axes.axhline(y[-1], color=colour, ls=dash, lw=1)
            continue
        axes.plot(x, y, dash, color=colour, marker="." if len(x) <= 20 else "")
        limits = (0, 1) if metric.endswith("accuracy") else (-np.inf, np.inf)
        axes.fill_between(
            x,
            (y - spread).clip(*limits),
            (y + spread).clip(*limits),
            color=colour,
            alpha=0.12,
            lw=0,
        )
    if axis.startswith("bytes"):
        axes.xaxis.set_major_formatter(EngFormatter(unit="B"))
    axes.grid(alpha=0.25)
    return axes
