"""What this program knows of its own runs, in case it starts another from their weights.

None of it is written to disk, where hashes of samples would show who took part.
"""

import zlib
from pathlib import Path

from fedlab.core.payload import Tensors
from fedlab.readers.dataset import Hashes

_folders: dict[int, Path] = {}
_samples: dict[tuple[Path, str], Hashes] = {}


def remember(weights: Tensors, folder: Path) -> None:
    _folders[_checksum(weights)] = folder


def run_behind(weights: Tensors) -> Path | None:
    return _folders.get(_checksum(weights)) if _folders else None


def remember_samples(folder: Path, data: str, trained_on: Hashes) -> None:
    _samples[folder.resolve(), data] = trained_on


def samples_behind(folder: Path, data: str) -> Hashes | None:
    return _samples.get((folder.resolve(), data))


def _checksum(weights: Tensors) -> int:
    """In float32, since a module may hold them in another type than the run did."""
    return sum(
        zlib.crc32(each.float().flatten().numpy(force=True).tobytes()) for each in weights.values()
    )
