"""A client's reply as numbers that add up, and their sums as the reply of one pooled client."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.core.disclosure import Refusal
from fedlab.core.payload import Ragged, Replies, Tensors, under
from fedlab.setup import Setup
from fedlab.wire.secure import class_means
from fedlab.wire.secure.words import Entry, Layout, Words, encoded

_WEIGHT = "weight"
Summands = tuple[Layout, dict[str, Words]]


def summands(
    reply: Replies, setup: Setup, sent: Tensors | None, weight: float, cohort: int
) -> Summands:
    """`reply` is one client's. It is a training reply if `sent` holds that round's broadcast."""
    layout, parts = Layout(), dict[str, Words]()

    def add(name: str, values: Any, dtype: str = "float64", is_wide: bool = True) -> None:
        values = np.asarray(values, np.float64)
        layout[name], parts[name] = (
            Entry(values.shape, dtype, is_wide),
            encoded(values, is_wide, cohort),
        )

    scalars = {n: float(v) for n, v in reply.scalars.items() if not n.startswith("peak/")}
    if sent is not None and "loss" in scalars:
        scalars["loss"] *= scalars["num-examples"]
    for split in (
        s for s in ("test", "val") if scalars.get(f"{s}/samples") and f"{s}/correct" in scalars
    ):
        scalars[f"clients/{split}"] = 1
        scalars[f"accuracies/{split}"] = scalars[f"{split}/correct"] / scalars[f"{split}/samples"]
    for name, value in scalars.items():
        add(f"scalars/{name}", value)
    for name, stacked in reply.arrays.items():
        values, dtype = stacked[0].double(), _name_of(stacked.dtype)
        if sent is not None:
            values = weight * (values - _start(sent, name, values.shape))
        add(f"arrays/{name}", values.numpy(force=True), dtype, sent is None)
    add(_WEIGHT, weight)
    if sent is not None and reply.ragged.keys() == class_means.ROWS:
        for name, row in class_means.spread(reply.ragged, len(setup.classes)).items():
            add(name, row.double().numpy(force=True), _name_of(row.dtype), is_wide=False)
        return layout, parts
    measures = {each.key(split): each for each in setup.task.measures for split in ("test", "val")}
    for name, own in reply.ragged.items():
        if name not in measures:
            raise Refusal(f"The rows {name} of its reply cannot go into a secure sum.")
        if len(own.rows) and not measures[name].stays_on_nodes:
            outputs = setup.task.layout.outputs
            add(f"rows/{name}", measures[name].as_sums(own.rows.numpy(force=True), outputs))
    return layout, parts


def pooled(
    sums: Mapping[str, NDArray[Any]],
    layout: Layout,
    setup: Setup,
    sent: Tensors | None,
    client: int,
) -> Replies:
    """A training reply gets the weighted mean of the arrays, and every reply the other sums."""
    tensors = {
        name: torch.from_numpy(np.array(value)) for name, value in sums.items() if "/" in name
    }
    scalars = {name: value[None] for name, value in under("scalars", tensors).items()}
    if sent is not None and "loss" in scalars:
        scalars["loss"] /= scalars["num-examples"].clamp(min=1)
    arrays, device = Tensors(), setup.config.device
    for name, values in under("arrays", tensors).items():
        values, dtype = values.to(device), getattr(torch, layout[f"arrays/{name}"].dtype)
        if sent is not None:
            values = values.div_(float(sums[_WEIGHT]) or 1) + _start(sent, name, values.shape)
        arrays[name] = (values if dtype.is_floating_point else values.round()).to(dtype)[None]
    measures = {each.key(split): each for each in setup.task.measures for split in ("test", "val")}
    ragged = {
        name: Ragged.of([torch.from_numpy(measures[name].from_sums(values.numpy()))])
        for name, values in under("rows", tensors).items()
    }
    if class_means.HOLDERS in sums:
        ragged |= class_means.means(sums, layout, device)
    return Replies(np.array([client]), arrays, ragged, scalars)


def blank(layout: Layout, client: int, classes: int) -> Replies:
    """Return a reply of this layout that takes no memory, for a method to screen."""
    parts = {
        name: torch.zeros((), dtype=getattr(torch, entry.dtype)).expand(1, *entry.shape)
        for name, entry in layout.items()
    }
    ragged = class_means.blank(layout, classes) if class_means.HOLDERS in layout else {}
    return Replies(np.array([client]), under("arrays", parts), ragged, under("scalars", parts))


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _start(sent: Tensors, name: str, shape: torch.Size) -> Tensor | float:
    """Changes are summed, so that a weight that nobody has moved stays the same to the bit."""
    return sent[name].double() if name in sent and sent[name].shape == shape else 0.0
