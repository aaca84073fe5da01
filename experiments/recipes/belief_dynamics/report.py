"""A fit's tables, its phase diagram and its curves."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from centralized.belief_dynamics import BeliefFit
from centralized.belief_dynamics.surfaces import BELIEFS, Array, is_at_a_bound
from centralized.belief_dynamics.tables import cells_of
from fedlab.core.findings import Table
from fedlab.report import plots

PARAMETERS = ("a", "b", "gamma", "alpha")


def cell_means(rows: Array) -> tuple[Array, Array, Array]:
    """Return the shots, the magnitudes, and each pair's mean, which is NaN if it has no rows."""
    cells, _ = cells_of(rows)
    (shots, n), (magnitudes, m) = (np.unique(column, return_inverse=True) for column in cells.T[:2])
    means = np.full((len(shots), len(magnitudes)), np.nan)
    means[n, m] = cells[:, 2]
    return shots, magnitudes, means


def observed_crossover(shots: Array, y: Array) -> float:
    """Interpolate the number of shots at which the probability first reaches a half."""
    shots, y = shots[~np.isnan(y)], y[~np.isnan(y)]
    if not (y >= 0.5).any():
        return np.inf
    around = slice(max((first := int((y >= 0.5).argmax())) - 1, 0), first + 1)
    return float(np.interp(0.5, y[around], shots[around]))


def _estimate(fit: BeliefFit, name: str, least_alpha: float) -> str:
    value, margin = getattr(fit, name), fit.diagnostics().margins[name]
    is_bound = name == "alpha" and is_at_a_bound(value, least_alpha)
    return f"{value:.3f}, its bound" if is_bound else f"{value:.3f} ± {margin:.3f}"


def tables(fits: dict[str, BeliefFit], rows: Array, least_alpha: float) -> list[Table]:
    fit = next(iter(fits.values()))
    own = fit.diagnostics()
    parameters = [
        [
            name,
            *(_estimate(each, p, least_alpha) for p in PARAMETERS),
            f"{each.diagnostics().interaction_share:.1%}",
            "yes" if each.identified else "no",
        ]
        for name, each in fits.items()
    ]
    rivals = [
        [
            name,
            f"{rmse:.4f}",
            f"{rmse - own.rmse[BELIEFS]:+.4f}",
            "" if own.r[name] is None else f"{own.r[name]:.3f}",
        ]
        for name, rmse in own.rmse.items()
    ]
    shots, magnitudes, y = cell_means(rows)

    def count(value: float) -> str:
        return f"{value:.1f}" if value <= shots[-1] else f"above {shots[-1]:g}"

    crossovers = [
        [
            f"{m:g}",
            count(observed_crossover(shots, column)),
            count(fit.crossover(m)) if fit.identified else "not identified",
        ]
        for m, column in zip(magnitudes, y.T)
    ]
    flips = Table(
        "Shots until the behaviour flips", ["Magnitude", "Observed", "Predicted"], crossovers
    )
    return [
        Table("The fit", ["Steering", *PARAMETERS, "Interaction", "Identified"], parameters),
        Table("On held-out magnitudes", ["Model", "RMSE", "Minus that of beliefs", "r"], rivals),
        *[flips] * (fit.gamma >= -own.margins["gamma"]),  # of a falling curve they would all be 0
    ]


def _shots_axis(axes: Axes, shots: Array) -> Array:
    axes.set_xscale("function", functions=(lambda n: np.log1p(np.maximum(n, -0.9)), np.expm1))
    axes.set_xticks(shots[:: -(-len(shots) // 10)])
    return np.expm1(np.linspace(np.log1p(shots[0]), np.log1p(shots[-1]), 80))


@plots.as_svg
def phase_diagram(fit: BeliefFit, rows: Array) -> Axes:
    """Draw the fitted probability as the background, and the measured cells as dots."""
    axes, (shots, magnitudes, y) = plots.new_axes("shots", "magnitude", False), cell_means(rows)
    n, m = np.meshgrid(_shots_axis(axes, shots), np.linspace(magnitudes[0], magnitudes[-1], 80))
    colours: Any = {"cmap": "RdBu_r", "vmin": 0, "vmax": 1}
    axes.contourf(n, m, p := fit.predict(n, m), np.linspace(0, 1, 21), **colours)
    if p.min() < 0.5 < p.max():
        axes.contour(
            n, m, p, [0.5], colors="black", linestyles="solid" if fit.identified else "dotted"
        )
    dots = axes.scatter(
        *np.meshgrid(shots, magnitudes),
        60,
        y.T,
        edgecolors="black",
        clip_on=False,
        zorder=3,
        **colours,
    )
    axes.figure.colorbar(dots, ax=axes, label="probability (dots: measured)")
    return axes


@plots.as_svg
def curves(fit: BeliefFit, rows: Array) -> Axes:
    axes, (shots, magnitudes, y) = plots.new_axes("shots", "probability", False), cell_means(rows)
    dense, stride = _shots_axis(axes, shots), -(-len(magnitudes) // 7)
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(magnitudes)))
    for m, column, colour in list(zip(magnitudes, y.T, colours))[::stride]:
        axes.plot(dense, fit.predict(dense, m), color=colour, label=f"m = {m:g}")
        axes.plot(shots, column, "o", color=colour, ms=4)
    axes.set_ylim(-0.02, 1.02)
    axes.legend(fontsize=7, ncols=5, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes
