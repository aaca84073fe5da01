"""A trainer's folder. A checkpoint counts once its last file, a seal, is written."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fedlab.support import stored_json
from fedlab.support.errors import InputError, listing

_SEAL, _KIND = "fedlab.json", "checkpoint of a trainer"
_OWN = re.compile(
    r"checkpoint-\d+|model|adapter|tensorboard|metrics\.jsonl|README\.md|completions|\..*"
)


class Checkpoints:
    """`origin` is all that the training follows from, which a resume must match."""

    def __init__(self, folder: Any, origin: Mapping[str, Any]) -> None:
        self.folder, self._origin = Path(folder).expanduser(), json.loads(json.dumps(origin))

    def path(self, step: int) -> Path:
        return self.folder / f"checkpoint-{step}"

    def latest(self, steps: int) -> tuple[int, list[dict[str, float]]]:
        """The steps done, and their metrics. Refuses a folder that holds anything else."""
        for place in (self.folder, *self.folder.parents):
            if place.is_file():
                raise InputError(f"{place} is a file. Name a folder.")
        if not (sealed := [step for step in self._steps() if (self.path(step) / _SEAL).exists()]):
            self._require_unused()
            return 0, []
        step = sealed[-1]
        seal: dict[str, Any] = stored_json.read(self.path(step) / _SEAL, dict, _KIND)
        keys = {**seal["origin"], **self._origin}
        if differing := [key for key in keys if seal["origin"].get(key) != self._origin.get(key)]:
            raise InputError(
                f"{self.folder} holds a training that differs in: {listing(differing)}. Name "
                "another folder, or repeat the first call, with the model as it was then."
            )
        if step > steps:
            raise InputError(
                f"{self.folder} already holds {step} steps, and {steps} are asked for."
            )
        for name, size in seal["sizes"].items():
            if not (file := self.path(step) / name).is_file() or file.stat().st_size != size:
                raise InputError(f"{file} is damaged. Restore it, or train in another folder.")
        return step, seal["history"]

    def seal(self, step: int, history: list[dict[str, float]]) -> None:
        """By one process, when all have written their files. The other checkpoints then go."""
        files = (file for file in self.path(step).rglob("*") if file.is_file())
        sizes = {
            file.relative_to(self.path(step)).as_posix(): file.stat().st_size
            for file in files
            if file.name != _SEAL
        }
        content = {"origin": self._origin, "sizes": sizes, "history": history}
        stored_json.write(self.path(step) / _SEAL, content, _KIND)
        for other in set(self._steps()) - {step}:
            (self.path(other) / _SEAL).unlink(missing_ok=True)
            shutil.rmtree(self.path(other))

    def _steps(self) -> list[int]:
        names = (re.fullmatch(r"checkpoint-(\d+)", path.name) for path in self.folder.glob("*"))
        return sorted(int(name[1]) for name in names if name)

    def _require_unused(self) -> None:
        """A training that was stopped before its first checkpoint may begin again."""
        names = sorted(path.name for path in self.folder.glob("*") if path.name[0] != ".")
        is_ours = any(self.folder.glob("tensorboard/*.fedlab")) and "model" not in names
        taken = [name for name in names if not (is_ours and _OWN.fullmatch(name))]
        sizes = (path.stat().st_size for path in self.folder.rglob("[!.]*") if path.is_file())
        is_begun = {*names} <= {"metrics.jsonl", "tensorboard"} and not any(sizes)
        if taken and not is_begun:
            raise InputError(
                f"{self.folder} already holds {taken[0]} and no checkpoint of ours. Name another."
            )


def digest(rows: Iterable[Any]) -> str:
    """Tells two data sets apart. An image counts by its pixels."""

    def plain(value: Any) -> str:
        raw = value if isinstance(value, bytes) else getattr(value, "tobytes", bytes)()
        return hashlib.sha256(raw).hexdigest() if raw else str(value)

    total = hashlib.sha256()
    for row in rows:
        total.update(json.dumps(row, sort_keys=True, default=plain).encode())
    return total.hexdigest()[:16]


def described(value: Any, depth: int = 3) -> Any:
    """A reward or an option in terms that last beyond a process: names and public numbers."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [described(each, depth) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, Mapping):
        return {str(key): described(each, depth) for key, each in value.items()}
    name = getattr(value, "__name__", type(value).__name__)
    # Only of our own classes: another object's attributes may count its calls.
    if not depth or not type(value).__module__.startswith("centralized."):
        return name
    own = {key: each for key, each in getattr(value, "__dict__", {}).items() if key[0] != "_"}
    return [name, described(own, depth - 1)]
