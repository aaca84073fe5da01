"""Takes a Dataset's items apart into inputs and a target, and holds each to the first one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fedlab.readers.layout import Field, SampleLayout
from fedlab.support.errors import InputError, listing, suggest

Array = NDArray[Any]
_LABELS = ("label", "labels", "target", "targets", "y", "mask")
_COUNTERS = ("id", "idx", "index")
_LARGEST_EXACT = 2**24  # whole number in a float32


def as_array(value: Any, is_target: bool = False) -> Array:
    """An image becomes [channels, height, width] from 0 to 1, as under torchvision's ToTensor."""
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, Image.Image) and not is_target:
        pixels = np.asarray(value.convert("RGB") if value.mode == "P" else value)
        top = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
        return np.moveaxis(np.atleast_3d(pixels), 2, 0) / np.float32(top)
    try:
        return np.asarray(value)
    except ValueError:  # lists of unequal lengths
        return np.empty((), object)


def layout_of(
    item: Any, inputs: Sequence[str], labels: Sequence[str], reserved: Sequence[str | None]
) -> SampleLayout:
    """Describe the first item. `reserved` names fields that are no inputs, such as its patient."""
    nesting: Any
    if isinstance(item, Mapping):
        nesting, labels = "record", labels or [name for name in _LABELS if name in item][:1]
    elif not isinstance(item, tuple | list) or len(item) < 2 or type(item[0]) is int:
        nesting = "bare"
    elif len(item) > 2:
        nesting = "row"
    elif isinstance(item[0], Mapping):
        nesting = "dict"
    else:
        several = isinstance(item[0], tuple | list) and any(
            hasattr(v, "shape") and v.shape for v in item[0]
        )
        nesting = "tuple" if several else "pair"
    names = list(labels) if nesting == "record" else []
    found, target = _parts(item, nesting, names, True)
    for name in (name for name in inputs if name not in found):
        raise InputError(
            f"data.inputs: it has no input {name}.{suggest(name, found)} It has {listing(found)}."
        )
    if not inputs and nesting in ("record", "dict"):
        numeric = (name for name, value in found.items() if as_array(value).dtype.kind in "buif")
        inputs = [name for name in numeric if name not in (*reserved, *_COUNTERS)]
        if not inputs:
            raise InputError(
                f"none of its fields {listing(found)} holds numbers to learn from. Turn text into "
                "tokens first."
            )
    fields = [_field(name, as_array(found[name])) for name in inputs or found]
    own = fields[0] if target is None else _field("", as_array(target, True), may_be_text=True)
    own = own.model_copy(update={"name": ""})
    return SampleLayout(target=own, inputs=fields, nesting=nesting, names=names)


def take_apart(item: Any, layout: SampleLayout, labelled: bool) -> tuple[Array, Array | None]:
    """Return the inputs as one array, and the target. An item without one is its own target,
    less its padding.
    """
    found, target = _parts(item, layout.nesting, layout.names, labelled)
    arrays = []
    for field in layout.inputs:
        if field.name not in found:
            raise InputError(f"it lacks the input {field.name}, which the first item has.")
        arrays.append(_conforming(as_array(found[field.name]), field, "input"))
    x = arrays[0] if len(arrays) == 1 else np.concatenate([each.ravel() for each in arrays])
    if not labelled:
        return x, None
    if layout.nesting == "bare" or (layout.nesting == "record" and not layout.names):
        attended = as_array(found.get("attention_mask", 1))
        is_whole = arrays[0].dtype.kind in "iu"
        tokens = arrays[0].astype(np.int64) if is_whole else arrays[0]
        return x, np.where(attended, tokens, layout.ignored)
    return x, _conforming(as_array(target, True), layout.target, "target")


def require_exact(x: Array, layout: SampleLayout) -> None:
    """Inputs are held as floats, so a large whole number would arrive as another one."""
    columns = np.repeat(
        [f.dtype != "float" for f in layout.inputs], [f.size for f in layout.inputs]
    )
    if columns.any() and np.abs(x.reshape(len(x), -1)[:, columns]).max() > _LARGEST_EXACT:
        raise InputError(
            f"The inputs hold whole numbers above {_LARGEST_EXACT:,}. Set dtype=float64."
        )


def _parts(
    item: Any, nesting: str, labels: list[str], labelled: bool
) -> tuple[Mapping[str, Any], Any]:
    if nesting == "record":
        if not isinstance(item, Mapping):
            raise InputError(f"it is of type {type(item).__name__}, and the first item is a dict.")
        for name in (name for name in labels if labelled and name not in item):
            raise InputError(f"it has no field {name} (data.label), but {listing(item)}.")
        targets = [item[name] for name in labels if labelled]
        target = targets[0] if len(targets) == 1 else targets or None
        return {name: value for name, value in item.items() if name not in labels}, target
    if nesting == "bare":
        return {"0": item[0] if isinstance(item, tuple | list) and len(item) == 1 else item}, None
    if not isinstance(item, tuple | list) or len(item) < 1 + labelled:
        if labelled:
            raise InputError(f"it is of type {type(item).__name__}, and not (input, target).")
        item = (item,)
    if labelled and item[-1] is None:
        raise InputError("its target is None.")
    inputs = item[: -1 if labelled else None] if nesting == "row" else item[0]
    if nesting != "dict":
        inputs = {str(n): each for n, each in enumerate([inputs] if nesting == "pair" else inputs)}
    return inputs, item[-1]


def _field(name: str, array: Array, may_be_text: bool = False) -> Field:
    if may_be_text and array.dtype.kind == "U" and not array.ndim:
        return Field(dtype="text")
    if array.dtype.kind not in "buif" or not array.size:
        what = "target" if may_be_text else f"input {name}"
        raise InputError(f"its {what} should be numbers in one tensor, and is {_shown(array)}.")
    dtype = "float" if array.dtype.kind == "f" else array.dtype.name
    return Field(name=name, shape=array.shape, dtype=dtype)


def _conforming(array: Array, field: Field, role: str) -> Array:
    kinds = {"float": "fiub", "text": "U"}.get(field.dtype, "iub")
    if array.shape == field.shape and array.dtype.kind in kinds:
        return array
    what = f"{role} {field.name}" if field.name not in ("", "0") else role
    if array.dtype.kind not in kinds:
        first = {"float": "numbers", "text": "text"}.get(field.dtype, "whole numbers")
        raise InputError(f"its {what} is {_shown(array)}, and the first item has {first} there.")
    raise InputError(
        f"its {what} has shape {array.shape}, and the first item's has {field.shape}. Pad, crop or "
        "resize all items to one shape."
    )


def _shown(array: Array) -> str:
    if array.dtype.kind == "O":
        return "None, a dict or lists of unequal lengths"
    return "text" if array.dtype.kind in "US" else f"{array.dtype} of shape {array.shape}"
