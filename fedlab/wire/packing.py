"""Nested lists, mappings and tensors as one string of bytes, without pickle."""

import json
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from fedlab.core.payload import Ragged

_LENGTH = 8  # bytes, which give that of the outline


def pack(value: Any) -> bytes:
    """Tuples become lists. A tensor on torch's meta device travels as its shape and type."""
    arrays: dict[str, Any] = {}

    def stored(array: Any) -> str:
        arrays[name := str(len(arrays))] = np.asarray(array, order="C")
        return name

    def outline(part: Any) -> Any:
        match part:
            case Tensor(is_meta=True):
                return {"meta": [list(part.shape), str(part.dtype).removeprefix("torch.")]}
            case Tensor():
                return {"host" if part.is_cpu else "device": stored(part.numpy(force=True))}
            case np.ndarray():
                return {"numpy": stored(part)}
            case Ragged(rows, counts):
                return {"ragged": outline([rows, counts])}
            case dict():
                return {"dict": [[key, outline(each)] for key, each in part.items()]}
            case list() | tuple():
                return {"list": [outline(each) for each in part]}
        return {"plain": part}

    text = json.dumps(outline(value)).encode()
    return b"".join([len(text).to_bytes(_LENGTH), text, safetensors.numpy.save(arrays)])


def unpack(content: bytes, device: str) -> Any:
    """Tensors that were on the sender's accelerator go to `device`."""
    end = _LENGTH + int.from_bytes(content[:_LENGTH])
    arrays = safetensors.numpy.load(content[end:])

    def filled(outline: dict[str, Any]) -> Any:
        ((kind, part),) = outline.items()
        match kind:
            case "meta":
                return torch.empty(part[0], dtype=getattr(torch, part[1]), device="meta")
            case "host" | "device":
                return torch.from_numpy(arrays[part]).to("cpu" if kind == "host" else device)
            case "numpy":
                return arrays[part]
            case "ragged":
                return Ragged(*filled(part))
            case "dict":
                return {key: filled(each) for key, each in part}
            case "list":
                return [filled(each) for each in part]
        return part

    return filled(json.loads(content[_LENGTH:end]))
