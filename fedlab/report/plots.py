"""The report's charts, each as SVG text."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from fedlab.core.intervals import half_width
from fedlab.core.metrics import Metrics
from fedlab.readers.dataset import Indices

P = ParamSpec("P")
MOST_NAMES = 24  # on an axis; beyond that it shows positions
_MOST_COLUMNS = 400
_METADATA = {"svg": ("Creator", "Date", "Format", "Type"), "pdf": ("Creator", "CreationDate")}
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, in whatever script it is
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "fedlab",
    "text.parse_math": False,  # a $ in a user's label is a dollar sign
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def as_svg(draw: Callable[P, Axes]) -> Callable[P, str]:
    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> str:
        return _saved(lambda: draw(*args, **kwargs), ["svg"])["svg"].decode()

    return render


def as_files(draw: Callable[P, Axes], *args: P.args, **kwargs: P.kwargs) -> dict[str, bytes]:
    """Return a chart as PDF and as SVG, by ending."""
    return _saved(lambda: draw(*args, **kwargs), list(_METADATA))


def _saved(draw: Callable[[], Axes], endings: list[str]) -> dict[str, bytes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        axes, files = draw(), {ending: io.BytesIO() for ending in endings}
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() != "linear":  # whose own labels are maths, which is off
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(NullFormatter())
        figure = axes.get_figure(root=True)
        assert figure is not None
        for ending, file in files.items():
            figure.savefig(file, format=ending, metadata=dict.fromkeys(_METADATA[ending]))
    return {ending: file.getvalue() for ending, file in files.items()}


def new_axes(xlabel: str, ylabel: str = "", whole_numbers: bool = True) -> Axes:
    axes = Figure(figsize=(5.4, 3.2), layout="tight").add_subplot(xlabel=xlabel, ylabel=ylabel)
    if whole_numbers:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


@as_svg
def curves(rows: Sequence[Metrics], names: Sequence[str], best: int | None = None) -> Axes:
    axes = new_axes("round")
    if best:
        axes.axvline(best, color="grey", lw=0.8, label="best round")
    for name in names:
        points = np.array([(row["round"], row[name]) for row in rows if name in row])
        style = "--" if name.endswith("client_accuracy") else "-"  # often on the pooled curve
        style = ":" if "baseline" in name else style
        axes.plot(*points.T, style, marker="." if len(points) <= 40 else "", label=name)
    axes.grid(alpha=0.25)
    axes.legend(fontsize=8 if len(names) > 4 else None)
    return axes


@as_svg
def bands(
    xlabel: str,
    ylabel: str,
    lines: Mapping[str, tuple[ArrayLike, ArrayLike]],
    *,
    robust: bool = False,
    **settings: Any,
) -> Axes:
    """Each line is x, and y for each repeat: their mean with its 95% interval, or if `robust`
    their median and range.
    """
    axes = new_axes(xlabel, ylabel, whole_numbers=False)
    for name, (x, repeats) in lines.items():
        y = np.atleast_2d(np.asarray(repeats, float))
        centre, spread = np.median(y, 0) if robust else y.mean(0), half_width(y)
        low, high = (y.min(0), y.max(0)) if robust else (centre - spread, centre + spread)
        (line,) = axes.plot(x, centre, marker="." if len(centre) <= 25 else "", label=name)
        axes.fill_between(x, low, high, color=line.get_color(), alpha=0.13, lw=0)
    axes.set(**settings)
    axes.grid(alpha=0.25)
    columns = 2 if max(map(len, lines)) > 12 else 4
    axes.legend(fontsize=8, ncols=columns, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes


@as_svg
def bars(names: Sequence[str], values: Sequence[ArrayLike], label: str) -> Axes:
    """The mean of each name's values, with its 95% interval."""
    axes, repeats = new_axes(label, whole_numbers=False), [np.atleast_1d(v) for v in values]
    means, spreads = [v.mean() for v in repeats], [half_width(v) for v in repeats]
    axes.barh(range(len(names)), means, xerr=np.nan_to_num(spreads))
    axes.set_yticks(range(len(names)), [short(name, 34) for name in names], fontsize=8)
    axes.invert_yaxis()
    axes.grid(alpha=0.25, axis="x")
    return axes


@as_svg
def traffic(rows: Sequence[Metrics]) -> Axes:
    axes = new_axes("round", "total so far")
    for name, label, style in (
        ("bytes_up", "clients to server", "-"),
        ("bytes_down", "server to clients", "--"),
    ):
        axes.plot(np.cumsum([0, *(row[name] for row in rows)]), style, label=label)
    axes.yaxis.set_major_formatter(EngFormatter(unit="B"))
    axes.set_ylim(0, max(axes.get_ylim()[1], 10))
    axes.grid(alpha=0.25)
    axes.legend()
    return axes


@as_svg
def partition(counts: Indices, classes: Sequence[str], clients: Sequence[str]) -> Axes:
    """Samples per class and client; of very many clients, an evenly spaced selection."""
    stride = -(-len(clients) // _MOST_COLUMNS)
    axes = new_axes("client" if stride == 1 else f"client (one in {stride} is shown)", "class")
    shown = np.ma.masked_equal(counts[:, ::stride], 0)
    extent = (-0.5, len(clients) - 0.5, len(classes) - 0.5, -0.5)
    image = axes.imshow(
        shown, "viridis_r", aspect="auto", interpolation="none", vmin=0, extent=extent
    )
    axes.figure.colorbar(image, ax=axes, label="training samples (white: none)")
    if len(classes) <= MOST_NAMES:
        axes.set_yticks(range(len(classes)), [short(name) for name in classes])
    name_clients(axes, clients)
    return axes


@as_svg
def by_client(values: Sequence[float | None], clients: Sequence[str], name: str) -> Axes:
    """A bar for each client, or a histogram if there are many."""
    known = {client: value for client, value in enumerate(values) if value is not None}
    top = 1 if name == "accuracy" else 1.05 * max(0, *known.values()) or 1
    bottom = 1.05 * min(0, *known.values())
    if len(clients) > MOST_NAMES:
        axes = new_axes(name, "clients", whole_numbers=False)
        axes.hist(list(known.values()), bins=20, range=(bottom, top))
        return axes
    axes = new_axes("client", name)
    axes.bar(list(known), list(known.values()))
    for client in set(range(len(clients))) - set(known):
        axes.text(client, 0.03 * top, "no score", rotation=90, ha="center", color="grey")
    axes.set(ylim=(bottom, top), xlim=(-0.6, len(clients) - 0.4))
    name_clients(axes, clients)
    return axes


def name_clients(axes: Axes, clients: Sequence[str]) -> None:
    if len(clients) <= MOST_NAMES:
        crowded = len(clients) * max(len(name) for name in clients) > 32
        axes.set_xticks(range(len(clients)), [short(c) for c in clients], rotation=90 * crowded)


def short(name: str, most: int = 16) -> str:
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= most else name[: most - 1] + "…"
