"""The three variants with their evidence and the cited boxes, and the arms side by side."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import ImageOps

from centralized.defacto import parse_response
from centralized.defacto.boxes import rescaled
from centralized.defacto.photos import Photo
from centralized.defacto.variants import Variant
from fedlab.report import plots

_PIXELS, _MOST_BOXES = 200, 30
_TITLES = ("intact", "evidence masked", "random mask")
_EVIDENCE: dict[str, Any] = {"edgecolor": "#00c8e8", "linewidth": 3, "label": "evidence"}
_CITED: dict[str, Any] = {"edgecolor": "#ff2fd0", "linewidth": 1.5, "label": "cited", "ls": "--"}


def name_of(photo: Photo) -> str:
    return str(photo.source) if isinstance(photo.source, Path) else photo.checksum


@plots.as_svg
def cited(rows: Sequence[Variant], responses: Mapping[str, Sequence[str]]) -> Axes:
    """A line for each arm, with its answer under each variant."""
    figure = Figure(figsize=(5.4, 3.9), layout="constrained")
    grid = figure.subplots(len(responses), len(rows), squeeze=False)
    for line, (arm, texts) in zip(grid, responses.items()):
        line[0].set_ylabel(arm, fontsize=9)
        for axes, row, text in zip(line, rows, texts):
            image, response = row["image"], parse_response(text)
            if max(image.size) > _PIXELS:
                image = ImageOps.contain(image, (_PIXELS, _PIXELS))
            width, height = image.size
            axes.imshow(image, interpolation="none", extent=(0, width, height, 0))
            for boxes, style in ((row["evidence"], _EVIDENCE), (response.boxes or [], _CITED)):
                for box in np.clip(boxes[:_MOST_BOXES], 0, max(row.extent)):
                    x1, y1, x2, y2 = rescaled(box, row.extent, image.size)
                    axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, **style))
            said = "".join(c if c.isprintable() else " " for c in response.answer)
            axes.set_xlabel(textwrap.shorten(said, 28, placeholder="…") or "(nothing)", fontsize=8)
            axes.set(xticks=[], yticks=[], xlim=(0, width), ylim=(height, 0), frame_on=False)
    for axes, title in zip(grid[0], _TITLES):
        axes.set_title(title, fontsize=9)
    keys = [Rectangle((0, 0), 1, 1, fill=False, **style) for style in (_EVIDENCE, _CITED)]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, fontsize=8)
    return grid[0, 0]


@plots.as_svg
def shares(arms: Mapping[str, Sequence[float]]) -> Axes:
    axes, places = plots.new_axes("share", whole_numbers=False), np.arange(len(arms))
    names = ("right, intact", "abstains, evidence masked", "abstains, random mask")
    colours = ("#2a7f62", "#4878a8", "#c8553d")
    for index, (name, colour, own) in enumerate(zip(names, colours, zip(*arms.values()))):
        axes.barh(places + 0.27 * (index - 1), own, 0.27, color=colour, label=name)
    axes.set_yticks(places, list(arms), fontsize=8)
    axes.set(xlim=(0, 1), ylim=(len(arms) - 0.5, -0.5))
    axes.legend(fontsize=7, ncols=2, loc="lower center", bbox_to_anchor=(0.4, 1))
    return axes
