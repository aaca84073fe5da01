"""What this program knows of its own runs, in case it starts another from their weights.

None of it is written to disk, where hashes of samples would show who took part.
"""

import zlib
from pathlib import Path

from torch import Tensor

from fedlab.core.payload import Tensors
from fedlab.readers.dataset import Hashes

_LOOKED_AT = 4096  # numbers of a tensor

_folders: dict[int, Path | None] = {}  # for each tensor, the run that trained it
_samples: dict[tuple[Path, str], Hashes] = {}


def remember(weights: Tensors, folder: Path | None) -> None:
    """Without a folder, these are a run's first weights, which that run has not trained."""
    for tensor in weights.values():
        if tensor.is_floating_point() and tensor.numel() > 1:
            known = _folders.setdefault(key := _checksum(tensor), folder)
            if known and folder:  # a repeated run may have replaced the first one's folder
                _folders[key] = folder


def runs_behind(weights: Tensors) -> list[Path]:
    """Return the runs that trained any of these tensors, since a head may have been replaced."""
    found = (_folders.get(_checksum(tensor)) for tensor in weights.values())
    return [folder for folder in dict.fromkeys(found) if folder]


def remember_samples(folder: Path, data: str, trained_on: Hashes) -> None:
    _samples[folder.resolve(), data] = trained_on


def samples_behind(folder: Path, data: str) -> Hashes | None:
    return _samples.get((folder.resolve(), data))


def _checksum(tensor: Tensor) -> int:
    """In float32, since a module may hold it in another type than the run did."""
    some = tensor.flatten()[:: tensor.numel() // _LOOKED_AT + 1].float()
    return zlib.crc32(some.numpy(force=True).tobytes()) + (tensor.numel() << 32)
