"""Accuracy against budget, and search trees."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from fedlab.report import plots

Tree = Sequence[tuple[int, float, int]]  # each node's parent, rho, and 1 or -1 for an answer


@plots.as_svg
def against_budget(budgets: Sequence[int], shares: Mapping[str, Any], name: str) -> Axes:
    """Each arm has a row of its share and that interval for each budget."""
    axes = plots.new_axes("budget, in tokens", name)
    for arm, rows in list(shares.items())[:6]:
        (line,) = axes.plot(budgets, rows[:, 0], marker=".", label=arm)
        axes.fill_between(budgets, *rows.T[1:], color=line.get_color(), alpha=0.13, lw=0)
    axes.set_ylim(-0.02, 1.02)
    axes.grid(alpha=0.25)
    axes.legend(fontsize=8, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes


def layout(parents: Sequence[int]) -> Any:
    """The (x, depth) of the root and of each node. A subtree is as wide as it has leaves."""
    widths, places = np.zeros(len(parents) + 1), np.zeros((len(parents) + 1, 2))
    for node in range(len(parents), 0, -1):
        widths[node] = widths[node] or 1
        widths[parents[node - 1]] += widths[node]
    taken = np.zeros(len(widths))
    for node, parent in enumerate(parents, 1):
        places[node] = places[parent] + (taken[parent], 1)
        taken[parent] += widths[node]
    places[:, 0] += widths / 2
    return places


@plots.as_svg
def trees(by_arm: Mapping[str, Tree], has_answers: bool) -> Axes:
    figure = Figure(figsize=(5.4, 3.2), layout="constrained")
    row = figure.subplots(1, len(by_arm), sharey=True, squeeze=False)[0]
    marks = {1: ("*", "tab:green", "right"), -1: ("X", "tab:red", "wrong")}
    for axes, (arm, tree) in zip(row, by_arm.items()):
        parents, rho, kinds = (np.array(column) for column in zip(*tree))
        places = layout(parents.tolist())
        edges: Any = np.stack([places[parents], places[1:]], 1)
        axes.add_collection(LineCollection(edges, colors="silver", lw=0.8, zorder=1))
        dots = axes.scatter(*places[1:].T, 16, 1 - rho, vmin=0, vmax=1, cmap="viridis_r")
        for kind, (marker, colour, label) in marks.items():
            if (kinds == kind).any():
                style = {"label": label if has_answers else "answer", "color": colour}
                axes.scatter(*places[1:][kinds == kind].T, 55, marker=marker, **style)
        if kinds.any():
            axes.legend(fontsize=7, loc="upper left", handletextpad=0, borderaxespad=0)
        axes.set(title=arm, xticks=[])
        axes.spines.bottom.set_visible(False)
    row[0].set_ylabel("depth")
    row[0].yaxis.get_major_locator().set_params(integer=True)
    row[0].invert_yaxis()
    figure.colorbar(dots, ax=row, label="share of the budget spent")
    return row[0]
