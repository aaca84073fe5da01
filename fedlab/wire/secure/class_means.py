"""Means by class, such as prototypes, in two secure sums.

The sum for a class with one holder would be that client's own mean. So the first sum counts each
class's holders, and the second, of the same clients, takes only the classes that have enough.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.core.payload import Ragged
from fedlab.method import prototypes
from fedlab.wire.secure.words import Layout

HOLDERS, ROWS = "holders", {"prototypes", "classes"}
_PREFIX = "class/"


def spread(ragged: dict[str, Ragged], classes: int) -> dict[str, torch.Tensor]:
    """Return one client's summands. It has one for every class, so the layout shows none."""
    held, means = prototypes.unpack(ragged, classes)
    return {HOLDERS: held[0]} | {f"{_PREFIX}{k}": mean for k, mean in enumerate(means[0])}


def without_classes(layout: Layout) -> Layout:
    return {name: entry for name, entry in layout.items() if not name.startswith(_PREFIX)}


def shared(layout: Layout, holders: NDArray[Any], least: int) -> Layout:
    return {(name := f"{_PREFIX}{k}"): layout[name] for k in np.flatnonzero(holders >= least)}


def means(sums: Mapping[str, NDArray[Any]], layout: Layout, device: str) -> dict[str, Ragged]:
    """Return the rows of a reply with the mean of each class that has been summed."""
    entry, names = layout[f"{_PREFIX}0"], [f"{_PREFIX}{k}" for k in range(len(sums[HOLDERS]))]
    rows = np.stack([sums.get(name, np.zeros(entry.shape)) for name in names])
    values = torch.from_numpy(rows / sums[HOLDERS].clip(1)[:, None])
    held = torch.tensor([name in sums for name in names], device=device)
    return prototypes.pack(held[None], values.to(device, getattr(torch, entry.dtype))[None])


def blank(layout: Layout, classes: int) -> dict[str, Ragged]:
    """Return rows of this layout, for a method to screen."""
    entries = {layout[f"{_PREFIX}{k}"] for k in range(classes)}
    if len(entries) > 1 or layout[HOLDERS].shape != (classes,):
        raise ValueError("its means are not one each for known classes")
    rows = torch.zeros(
        1, classes, *(entry := entries.pop()).shape, dtype=getattr(torch, entry.dtype)
    )
    return prototypes.pack(torch.zeros(1, classes, dtype=torch.bool), rows)
