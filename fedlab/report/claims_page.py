"""verify.html: each measurement against its bound, beside its control."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from fedlab.report.plots import as_svg, new_axes
from fedlab.report.templates import render

_WIDE_RANGE = 300  # a ratio of values beyond which the axis is logarithmic
_MOST_LABELS = 24
_SIGNS = {"low": "≥", "high": "≤"}


def render_claims(records: list[dict[str, Any]]) -> str:
    claims = []
    for record in records:
        charts = [] if record["error"] else [_against_bound(record)]
        claims.append(
            record | {"charts": charts + ([_curves(record["curves"])] if record["curves"] else [])}
        )
    return render("claims.html.jinja", claims=claims, cells=_cells)


@as_svg
def _against_bound(record: dict[str, Any]) -> Axes:
    axes, measured, control = new_axes(""), record["measured"], record["control"] or []
    count = max(len(measured), len(control))
    bounds = {side: values for side, values in record["bound"].items() if values}
    for side, values in bounds.items():
        label = "lower bound" if side == "low" else "upper bound"
        style = ":" if side == "low" else "--"
        axes.stairs(
            np.resize(values, count),
            np.arange(count + 1) - 0.5,
            baseline=None,
            color="k",
            ls=style,
            label=label,
        )
    axes.plot(measured, "o", label="measured")
    if control:
        axes.plot(control, "x", color="tab:red", label="control")
    sizes = np.abs(np.concatenate([measured, control, *bounds.values()]))
    if sizes.any() and sizes.max() > _WIDE_RANGE * sizes[sizes > 0].min():
        axes.set_yscale("symlog", linthresh=sizes[sizes > 0].min())
        axes.yaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
    labels = record["at"] if count == len(record["at"]) <= _MOST_LABELS else []
    crowded = sum(map(len, labels)) > 45
    axes.set_xticks(range(len(labels)), labels, fontsize=8, rotation=90 * crowded)
    axes.set_title(record["quantity"], fontsize=10, wrap=True)
    axes.margins(y=0.12)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    return axes


@as_svg
def _curves(curves: dict[str, Any]) -> Axes:
    axes = new_axes(curves["x_name"], curves["y_name"], whole_numbers=False)
    for name, line in curves["lines"].items():
        axes.plot(curves["x"], line, "o-", label=name)
    if curves["logarithmic"] and all(min(line) > 0 for line in curves["lines"].values()):
        axes.set(xscale="log" if min(curves["x"]) > 0 else "linear", yscale="log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.set_xticks(curves["x"])
    axes.grid(alpha=0.25)
    axes.legend(fontsize=8)
    return axes


def _cells(values: list[float] | None, bound: dict[str, Any] | None) -> tuple[str, str]:
    """Return the value that meets its bound worst, and that bound. Without one, give the range."""
    if not values:
        return "", ""
    sides = {side: np.resize(own, len(values)) for side, own in (bound or {}).items() if own}
    if not sides:
        return " to ".join(dict.fromkeys(map(_short, (min(values), max(values))))), ""
    room = [  # relative, since one claim's values may be of different quantities
        (values - own) * (1 if side == "low" else -1) / (np.abs(values) + np.abs(own) + 1e-300)
        for side, own in sides.items()
    ]
    worst = int(np.min(room, 0).argmin())
    limits = (f"{_SIGNS[side]} {_short(own[worst])}" for side, own in sides.items())
    return _short(values[worst]), ", ".join(limits)


def _short(value: float) -> str:
    return f"{value + 0.0:.3g}"  # the sum turns -0 into 0
