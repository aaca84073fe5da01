"""A batch's tensors in the types, shapes and nesting of the user's own items."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.models.inputs import fields_of
from fedlab.readers.layout import SampleLayout


def given_targets(layout: SampleLayout, y: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the stored targets `y` [clients, samples, ...] as the data had them."""
    target = layout.target
    y = F.one_hot(y, target.size) if layout.is_one_hot else y
    own = {"float": dtype, "text": torch.int64}.get(target.dtype) or getattr(torch, target.dtype)
    return y.reshape(*y.shape[:2], *target.shape).to(own)


def collated(layout: SampleLayout, x: Tensor, y: Tensor) -> Any:
    """Return one client's batch as a DataLoader over the user's Dataset would."""
    if not layout.inputs:
        return [x, y]
    fields = fields_of(layout, x)
    inputs = list(fields.values())
    match layout.nesting:
        case "record":
            targets = y.unbind(1) if len(layout.names) > 1 else [y]
            return fields | dict(zip(layout.names, targets))
        case "bare":
            return inputs[0]
        case "dict":
            return [fields, y]
        case "tuple":
            return [inputs, y]
    return [*inputs, y]
