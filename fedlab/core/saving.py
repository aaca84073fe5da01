"""Saves nested arrays without pickle, as safetensors with a checksum."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedlab.core.payload import Tensors
from fedlab.core.tensor_files import read_checked, sealed
from fedlab.support import atomic
from fedlab.support.errors import InputError
from fedlab.support.stored_json import File


def save(path: File, kind: str, content: Any) -> None:
    """`content` may nest dicts, lists and tuples of tensors, arrays, texts, numbers and None."""
    data, target = to_bytes(kind, content), Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    atomic.write(target, data)


def to_bytes(kind: str, content: Any) -> bytes:
    tensors: Tensors = {}
    return sealed(tensors, {"kind": kind, "content": _pack(content, tensors)})


def load(path: File, kind: str) -> Any:
    if not (path := Path(path).expanduser()).is_file():
        raise InputError(f"There is no file {path}.")
    tensors, about = read_checked(path) or ({}, {})
    if "kind" not in about:
        raise InputError(f"{path} is damaged, or is not a saved {kind}.")
    if about["kind"] != kind:
        raise InputError(f"{path} holds a {about['kind']}, not a {kind}.")
    return _unpack(about["content"], tensors)


def _pack(value: Any, tensors: Tensors) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        return {"texts": [str(each) for each in value]}
    if isinstance(value, torch.Tensor | np.ndarray):
        is_array, name = isinstance(value, np.ndarray), str(len(tensors))
        tensor = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
        tensors[name] = tensor.detach().to("cpu", copy=True)  # safetensors refuses shared memory
        return {"array" if is_array else "tensor": name}
    if isinstance(value, Mapping):  # as pairs, because JSON's keys are texts only
        return {"dict": [[_pack(key, tensors), _pack(v, tensors)] for key, v in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [_pack(v, tensors) for v in value]}
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(f"A {type(value).__name__} cannot be saved without pickle.")


def _unpack(value: Any, tensors: Tensors) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("tensor", "array"):
        return tensors[content] if kind == "tensor" else tensors[content].numpy()
    if kind == "texts":
        return np.array(content, dtype=object)
    if kind == "dict":
        return {_unpack(key, tensors): _unpack(each, tensors) for key, each in content}
    items = [_unpack(each, tensors) for each in content]
    return items if kind == "list" else tuple(items)
