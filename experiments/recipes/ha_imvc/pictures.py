"""The charts of a clustering."""

import numpy as np
from matplotlib.axes import Axes

from centralized.ha_imvc import HAIMVC
from fedlab.report.plots import as_svg, new_axes

_MOST_SHOWN = 3000


@as_svg
def hypergraph(model: HAIMVC) -> Axes:
    """Samples are sorted by cluster, and anchors by the cluster that they serve most."""
    edges, labels = model.hypergraph_, model.labels_
    served = (edges.T @ np.eye(labels.max() + 1)[labels]).argmax(1)
    rows = np.argsort(labels, kind="stable")[:: -(-len(labels) // _MOST_SHOWN)]
    shown = edges[rows][:, np.argsort(served, kind="stable")].tocoo()
    axes = new_axes("sample, by cluster", "anchor")
    sizes, colours = 8 * shown.data, labels[rows][shown.row] % 10
    axes.scatter(shown.row, shown.col, sizes, colours, cmap="tab10", lw=0, rasterized=True)
    return axes
