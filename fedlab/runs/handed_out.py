"""Remembers which run's weights a program has asked for, in case it starts another from them."""

import zlib
from pathlib import Path

from fedlab.core.payload import Tensors

_folders: dict[int, Path] = {}


def remember(weights: Tensors, folder: Path) -> None:
    _folders[_checksum(weights)] = folder


def run_behind(weights: Tensors) -> Path | None:
    return _folders.get(_checksum(weights)) if _folders else None


def _checksum(weights: Tensors) -> int:
    """In float32, since a module may hold them in another type than the run did."""
    return sum(
        zlib.crc32(each.float().flatten().numpy(force=True).tobytes()) for each in weights.values()
    )
