"""The chosen views among the cameras, and the kept patches in those views."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from centralized.keyvt.views import Indices, cameras
from fedlab.readers.image_files import opened
from fedlab.report import plots

_MOST_VIEWS, _PIXELS = 16, 192


@plots.as_svg
def choice(poses: Any, parts: Sequence[Indices], relevance: Any, chosen: Indices) -> Axes:
    """Each segment has a colour. The cameras are drawn in the plane where they spread most."""
    figure = Figure(figsize=(5.4, 3.2), layout="constrained")
    above, scores = figure.subplots(1, 2)
    turns, centres = cameras(poses)
    centres = centres - centres.mean(0)
    plane = np.linalg.svd(np.r_[centres, 1e-3 * turns[:, 2]], full_matrices=False)[2][:2].T
    places, gazes = centres @ plane, turns[:, 2] @ plane
    for number, part in enumerate(parts):
        colour = f"C{number % 10}"
        above.quiver(*places[part].T, *gazes[part].T, color=colour, scale=11, width=0.008)
        scores.plot(part, relevance[part], ".-", color=colour)
    rings: dict[str, Any] = {"s": 70, "facecolors": "none", "edgecolors": "black"}
    above.scatter(*places[chosen].T, **rings)
    scores.scatter(chosen, relevance[chosen], label="key views", **rings)
    above.set(title="cameras", aspect="equal", adjustable="datalim")
    above.margins(0.2)
    scores.set(xlabel="view", ylabel="relevance")
    scores.xaxis.get_major_locator().set_params(integer=True)
    scores.legend(fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1))
    return above


@plots.as_svg
def patches(views: Mapping[int, tuple[Any, Any, Any]], crops: bool) -> Axes:
    """Each has its image, its kept tokens and their grid. Dropped patches are veiled."""
    views = dict(list(views.items())[:_MOST_VIEWS])
    figure = Figure(figsize=(5.4, 3.2), layout="constrained")
    rows = math.ceil(math.sqrt(len(views) / 2))
    for place, (view, (image, mask, grid)) in enumerate(views.items(), 1):
        axes = figure.add_subplot(rows, -(-len(views) // rows), place)
        image = (ImageOps.fit if crops else ImageOps.contain)(opened(image), (_PIXELS, _PIXELS))
        if grid:
            dropped = ~mask[: math.prod(grid)].reshape(grid)
            veil = Image.fromarray(215 * dropped.astype(np.uint8))
            image.paste((110, 130, 150), mask=veil.resize(image.size, Image.Resampling.NEAREST))
        axes.imshow(image, interpolation="none")
        axes.set_title(f"view {view}: {mask.sum()} of {len(mask)}", fontsize=7)
        axes.axis("off")
    return axes
