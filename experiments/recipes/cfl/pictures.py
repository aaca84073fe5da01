"""The charts of a monitoring study."""

import numpy as np
from matplotlib.axes import Axes

from centralized.cfl import CFLMonitor
from centralized.cfl.monitor import Readings
from fedlab.report.plots import as_svg, new_axes


@as_svg
def control_chart(monitor: CFLMonitor, readings: Readings, onset: int | None) -> Axes:
    axes = new_axes("row", "statistic / its limit")
    for name, values in readings.values.items():
        axes.plot(values / monitor.limits_[name], lw=0.7, label=name)
    axes.axhline(1, color="black", lw=1)
    if onset:
        axes.axvline(onset, color="grey", ls=":", label="onset")
    axes.set_yscale("log")
    axes.legend(ncols=4, fontsize=8, loc="lower right", bbox_to_anchor=(1, 1))
    return axes


@as_svg
def rates_by_fault(faults: list[str], rates: dict[str, list[float]]) -> Axes:
    axes = new_axes("", "detection rate, %")
    for (name, own), marker in zip(rates.items(), "ox+1234"):
        axes.plot(100 * np.array(own), marker, fillstyle="none", label=name)
    labels = [name.removeprefix("fault ")[:18] for name in faults]
    axes.set_xticks(range(len(faults)), labels, fontsize=8, rotation=40 * (len(labels[0]) > 3))
    axes.set_ylim(-3, 103)
    axes.grid(alpha=0.25)
    axes.legend(ncols=4, fontsize=7, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes
