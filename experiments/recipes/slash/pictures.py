"""Attention beside the adjacency, and the layers' scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from centralized.slash import Plan
from centralized.slash.calibration import LEAST_SINK
from fedlab.report import plots


@plots.as_svg
def maps(adjacency: Any, before: Any, after: Any) -> Axes:
    row = Figure(figsize=(7.2, 2.7), layout="tight").subplots(1, 3, sharey=True)
    top = np.quantile(after[after > 0], 0.98)
    panels = {"token adjacency": adjacency * top, "attention": before, "sharpened": after}
    for axes, (title, cells) in zip(row, panels.items()):
        axes.imshow(cells, "magma", vmin=0, vmax=top)
        axes.set(title=title, xlabel="key")
    row[0].set_ylabel("query")
    return row[0]


@plots.as_svg
def choice(plan: Plan) -> Axes:
    axes = plots.new_axes("activity H", "concentration C", whole_numbers=False)
    x, y = np.array(plan.activity), np.array(plan.concentration)
    chosen = np.array(
        [[h in plan.heads.get(n, ()) for h in range(x.shape[1])] for n in range(len(x))]
    )
    axes.scatter(x[chosen], y[chosen], 18, label="sharpened")
    has_sink = chosen | (np.array(plan.sink) >= LEAST_SINK)
    axes.scatter(x[has_sink & ~chosen], y[has_sink & ~chosen], 18, "silver", label="left alone")
    axes.scatter(x[~has_sink], y[~has_sink], 18, "silver", marker="x", label="without a sink")
    for layer in range(len(x)) if x.shape[1] == 1 else ():
        axes.annotate(
            str(layer), (x[layer, 0], y[layer, 0]), (2, 2), textcoords="offset points", fontsize=6
        )
    axes.legend(fontsize=8, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes
