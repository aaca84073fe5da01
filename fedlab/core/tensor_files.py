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
    atomic.write(path, pieces(*with_checksum(tensors, about)))


def sealed(tensors: Tensors, about: dict[str, Any]) -> bytes:
    return serialise(*with_checksum(tensors, about))


def with_checksum(tensors: Tensors, about: dict[str, Any]) -> tuple[Tensors, dict[str, Any]]:
    tensors = {name: value.contiguous().cpu() for name, value in tensors.items()}
    return tensors, about | {"checksum": _checksum(about, tensors), "format": TENSORS_FORMAT}


def read_checked(path: Path) -> tuple[Tensors, dict[str, Any]] | None:
    """Return the tensors and their description, or None if the file is missing or damaged."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["fedlab"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        # A run's own model has no checksum, and a format of another series.
        if "checksum" not in about:
            return None
        if about.pop("format") <= TENSORS_FORMAT:
            return (tensors, about) if about.pop("checksum") == _checksum(about, tensors) else None
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError):
        return None
    raise stored_json.newer(path)


def serialise(tensors: Tensors, about: dict[str, Any]) -> bytes:
    return b"".join(pieces(tensors, about))


def pieces(tensors: Tensors, about: dict[str, Any]) -> list[memoryview]:
    """Return the bytes of a safetensors file as views of the tensors, so that none is copied.

    The library's own `save_file` would hide a full disk's error number, and a file's permissions.
    """
    # From empty tensors, the library gives the types' names, and an order that aligns them all.
    empty = safetensors.torch.save({n: torch.empty(0, dtype=v.dtype) for n, v in tensors.items()})
    header, data, end = json.loads(empty[8:]), [], 0
    for name, entry in header.items():
        value = tensors[name]
        entry |= {"shape": value.shape, "data_offsets": [end, end := end + value.nbytes]}
        data += [_bytes_of(value.detach().contiguous().cpu())] if value.numel() else []
    header = {"__metadata__": {"fedlab": json.dumps(about)}} | header
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [memoryview(len(text).to_bytes(8, "little") + text), *data]


def _bytes_of(value: torch.Tensor) -> memoryview:
    """By way of bytes, because NumPy has no bfloat16."""
    return value.as_strided((value.numel(),), (1,)).view(torch.uint8).numpy().data


def _checksum(about: dict[str, Any], tensors: Tensors) -> int:
    checksum = zlib.crc32(json.dumps(about, sort_keys=True).encode())
    for name, value in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {value.dtype} {list(value.shape)}".encode(), checksum)
        if value.numel():
            checksum = zlib.crc32(_bytes_of(value), checksum)
    return checksum
