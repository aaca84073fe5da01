"""Checkpoints: one safetensors file each, written atomically and carrying a checksum.

Beside each lies its parity, which repairs a little damage. Simulated clients' states lie in files
that the checkpoints share.
"""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedlab.core.payload import Tensors
from fedlab.core.tensor_files import pieces, read_checked, with_checksum
from fedlab.support import atomic, parity
from fedlab.support.errors import InputError

log = logging.getLogger(__name__)
_KEPT = 2  # the one before the latest is the way out if the latest is beyond repair


@dataclass(frozen=True)
class Checkpoint:
    round: int
    tensors: Tensors
    origin: dict[str, Any]  # the data and settings that led here, which a resume must match


class Checkpoints:
    """The files of `private` checkpoints are readable by their owner alone."""

    def __init__(self, run_folder: Path, private: bool = False) -> None:
        self.folder, self.private = run_folder / "checkpoint", private

    def rounds(self) -> list[int]:
        names = (re.fullmatch(r"round-(\d{6,})", p.stem) for p in self.folder.glob("*.safetensors"))
        return sorted(int(name[1]) for name in names if name)

    def save(self, checkpoint: Checkpoint) -> None:
        self.folder.mkdir(exist_ok=True)
        about = {"round": checkpoint.round, "origin": checkpoint.origin}
        path, content = (
            self.path(checkpoint.round),
            pieces(*with_checksum(checkpoint.tensors, about)),
        )
        spare = parity.file_parity(*content)
        atomic.write(path.with_suffix(".parity"), spare, durable=False, private=self.private)
        atomic.write(path, content, private=self.private)
        for old in self.rounds()[:-_KEPT]:
            self.remove(old)

    def read(self, server_round: int) -> Checkpoint | None:
        """Return None if the checkpoint is damaged beyond repair."""
        path, found = self.path(server_round), None
        try:
            path.open("rb").close()
        except OSError as error:  # such as another user's file, which is no damage
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        with suppress(InputError):  # damage can look like a newer format
            found = read_checked(path)
        if found is None:
            self._repair(path)
        tensors, about = found or read_checked(path) or ({}, {})
        if about.get("round") != server_round:
            return None
        return Checkpoint(server_round, tensors, about["origin"])

    def latest(self) -> Checkpoint | None:
        """Return None if there is no checkpoint, or the latest is damaged beyond repair."""
        return self.read(rounds[-1]) if (rounds := self.rounds()) else None

    def remove(self, server_round: int) -> None:
        self.path(server_round).with_suffix(".parity").unlink(missing_ok=True)
        self.path(server_round).unlink()

    def states_file(self, architecture: int) -> Path:
        return self.folder / f"states-{architecture}.bin"

    def path(self, server_round: int) -> Path:
        return self.folder / f"round-{server_round:06d}.safetensors"

    def _repair(self, path: Path) -> None:
        if not (spare := path.with_suffix(".parity")).is_file():
            return
        content = path.read_bytes()
        whole = parity.repaired_file(content, spare.read_bytes())
        if whole is not None and whole != content:
            atomic.write(path, whole, private=not path.stat().st_mode & 0o077)
            log.warning("%s was damaged, and is repaired. No round had to be repeated.", path)
