"""Checkpoints: one safetensors file each, written atomically and carrying a checksum.

Simulated clients' states lie beside them, in files that the checkpoints share.
"""

import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from fedlab import atomic, stored_json
from fedlab.errors import InputError
from fedlab.payload import Tensors

FORMAT = 1
_KEPT = 2  # the one before the latest is the way out if the latest is damaged


@dataclass(frozen=True)
class Checkpoint:
    round: int
    tensors: Tensors
    origin: dict[str, Any]  # the data and settings that led here, which a resume must match


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / "checkpoint"

    def rounds(self) -> list[int]:
        names = (
            re.fullmatch(r"round-(\d{6,})", p.stem) for p in self._folder.glob("*.safetensors")
        )
        return sorted(int(name[1]) for name in names if name)

    def save(self, checkpoint: Checkpoint) -> None:
        self._folder.mkdir(exist_ok=True)
        about = {"round": checkpoint.round, "origin": checkpoint.origin}
        write_checked(self._path(checkpoint.round), checkpoint.tensors, about)
        for old in self.rounds()[:-_KEPT]:
            self._path(old).unlink()

    def latest(self) -> Checkpoint | None:
        if not (rounds := self.rounds()):
            return None
        tensors, about = read_checked(self._path(rounds[-1])) or ({}, {})
        if about.get("round") != rounds[-1]:
            raise self.damaged()
        return Checkpoint(rounds[-1], tensors, about["origin"])

    def before_latest(self) -> Tensors:
        """Empty if there is no such checkpoint, or it is damaged."""
        found = (read_checked(self._path(each)) for each in self.rounds()[-2:-1])
        return (next(found, None) or ({}, {}))[0]

    def states_file(self, architecture: int) -> Path:
        return self._folder / f"states-{architecture}.bin"

    def damaged(self, cause: str = "") -> InputError:
        *older, latest = self.rounds()
        fallback = f"go on from round {older[-1]}" if older else "start from round 1"
        fallback += ", unless that one shares the damaged state" * bool(older and cause)
        return InputError(
            f"The checkpoint {self._path(latest)} is damaged{cause and f' ({cause})'}. Nothing was "
            "changed. Restore its folder from a copy, or move the checkpoint out of it and resume "
            f"again to {fallback}."
        )

    def _path(self, server_round: int) -> Path:
        return self._folder / f"round-{server_round:06d}.safetensors"


def write_checked(path: Path, tensors: Tensors, about: dict[str, Any]) -> None:
    atomic.write(path, sealed(tensors, about))


def sealed(tensors: Tensors, about: dict[str, Any]) -> bytes:
    tensors = {name: value.contiguous().cpu() for name, value in tensors.items()}
    return serialise(tensors, about | {"checksum": _checksum(about, tensors), "format": FORMAT})


def read_checked(path: Path) -> tuple[Tensors, dict[str, Any]] | None:
    """None if the file is missing or damaged."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["fedlab"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if about.pop("format") <= FORMAT:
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
