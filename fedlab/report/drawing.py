"""Draws a task's pictures, each as SVG text."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from fedlab.core.pictures import Bars, Confusion, Lines, Masks, Picture
from fedlab.report.plots import MOST_NAMES, as_svg, name_clients, new_axes, short

_MOST_COUNTS = 12  # classes whose cells have room for a number


def drawn(picture: Picture) -> str:
    match picture:
        case Lines():
            return _lines(picture)
        case Bars():
            return _bars(picture)
        case Confusion():
            return _confusion(picture)
    return _masks(picture)


@as_svg
def _lines(picture: Lines) -> Axes:
    axes = new_axes(picture.xlabel, picture.ylabel, whole_numbers=False)
    lines = [
        axes.plot(x, y, marker="." if np.size(x) <= 25 else "")[0]
        for x, y in picture.lines.values()
    ]
    if picture.has_diagonal:
        middle = sum(axes.get_xlim()) / 2
        axes.axline((middle, middle), slope=1, color="grey", ls=":", lw=1)
    axes.grid(alpha=0.25)
    axes.legend(
        lines, [short(name, 28) for name in picture.lines], fontsize=8, ncols=1 + (len(lines) > 5)
    )
    return axes


@as_svg
def _bars(picture: Bars) -> Axes:
    axes = new_axes(picture.label, "class", whole_numbers=False)
    axes.barh(range(len(picture.values)), list(picture.values.values()))
    axes.set_yticks(range(len(picture.values)), [short(name, 28) for name in picture.values])
    axes.set(xlim=(0, 1), ylim=(len(picture.values) - 0.4, -0.6))
    return axes


@as_svg
def _confusion(picture: Confusion) -> Axes:
    axes, counts = new_axes("predicted", "true"), picture.counts
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    image = axes.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.figure.colorbar(image, ax=axes, label="share of the true class")
    if len(counts) <= MOST_NAMES:
        axes.set_yticks(range(len(counts)), [short(name) for name in picture.classes])
        name_clients(axes, picture.classes)
    for row, column in np.argwhere(counts) if len(counts) <= _MOST_COUNTS else ():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", size=8, color=colour)
    return axes


@as_svg
def _masks(picture: Masks) -> Axes:
    columns = []
    for grey, *masks in picture.triples:
        image = np.repeat(((grey - grey.min()) / (np.ptp(grey) or 1))[..., None], 3, 2)
        colours = (colormaps["tab10"](mask.astype(int) % 10)[..., :3] for mask in masks)
        shown = (np.where(m[..., None] > 0, c, image / 2) for m, c in zip(masks, colours))
        framed = (
            np.pad(each, ((1, 1), (1, 1), (0, 0)), constant_values=1) for each in (image, *shown)
        )
        columns.append(np.concatenate(list(framed)))
    axes, height = new_axes(""), len(columns[0]) / 3
    axes.imshow(np.concatenate(columns, 1), interpolation="none")
    axes.set_yticks(height * (np.arange(3) + 0.5), ["image", "true", "predicted"])
    axes.set_xticks([])
    axes.spines[:].set_visible(False)
    return axes


@as_svg
def beside_alone(
    ours: Sequence[float | None],
    alone: Sequence[float | None],
    clients: Sequence[str],
    score: str,
    method: str,
) -> Axes:
    """Two bars for each client, or a point for each if there are many."""
    together, apart = np.array([ours, alone], float)
    if len(clients) > MOST_NAMES:
        axes = new_axes(f"{score}, training alone", f"{score}, {method}", whole_numbers=False)
        axes.scatter(apart, together, s=10, alpha=0.6)
        middle = sum(axes.get_xlim()) / 2
        axes.axline((middle, middle), slope=1, color="grey", ls=":", lw=1)
        return axes
    axes, places = new_axes("client", score), np.arange(len(clients))
    axes.bar(places - 0.2, together, 0.4, label=method)
    axes.bar(places + 0.2, apart, 0.4, label="training alone")
    axes.legend(fontsize=8, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    name_clients(axes, clients)
    return axes
