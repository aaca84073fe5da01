"""Safetensors files that carry a description and a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from fedlab.core.payload import Tensors
from fedlab.support import atomic, stored_json
from fedlab.support.versions import TENSORS_FORMAT


def write_checked(path: Path, tensors: Tensors, about: dict[str, Any]) -> None:
    atomic.write(path, sealed(tensors, about))


def sealed(tensors: Tensors, about: dict[str, Any]) -> bytes:
    tensors = {name: value.contiguous().cpu() for name, value in tensors.items()}
    return serialise(
        tensors, about | {"checksum": _checksum(about, tensors), "format": TENSORS_FORMAT}
    )


def read_checked(path: Path) -> tuple[Tensors, dict[str, Any]] | None:
    """Return the tensors and their description, or None if the file is missing or damaged."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["fedlab"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if about.pop("format") <= TENSORS_FORMAT:
            return (tensors, about) if about.pop("checksum") == _checksum(about, tensors) else None
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError):
        return None
    raise stored_json.newer(path)


def serialise(tensors: Tensors, about: dict[str, Any]) -> bytes:
    # One metadata key: safetensors writes several in random order, and equal runs should give
    # equal files.
    tensors = {name: value.contiguous().cpu() for name, value in tensors.items()}
    return safetensors.torch.save(tensors, {"fedlab": json.dumps(about)})


def _checksum(about: dict[str, Any], tensors: Tensors) -> int:
    checksum = zlib.crc32(json.dumps(about, sort_keys=True).encode())
    for name, value in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {value.dtype} {list(value.shape)}".encode(), checksum)
        if value.numel():  # as bytes, because NumPy has no bfloat16
            flat = value.as_strided((value.numel(),), (1,))
            checksum = zlib.crc32(flat.view(torch.uint8).numpy().data, checksum)
    return checksum
