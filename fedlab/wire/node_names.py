"""What a federation's gate and its runs leave for each other: names, and who waits for what."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fedlab.support import stored_json
from fedlab.support.errors import InputError
from fedlab.wire import private

_FRESH_SECONDS = 45  # a run that waits says so more often


def write(names: dict[int, str]) -> None:
    stored_json.write(_folder() / "node-names.json", {"names": names})


def read() -> dict[int, str]:
    """Return the nodes' names by Flower's ids, or nothing on a SuperLink without our gate."""
    if not (file := _folder() / "node-names.json").exists():
        return {}
    return stored_json.read(file, lambda names: {int(id): name for id, name in names.items()})


def in_order(names: Iterable[str]) -> list[str]:
    """Return the order in which one file with all clients' rows would number them."""
    names = sorted(names)
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else names


def tell_waiting(run: int, texts: Iterable[str]) -> None:
    stored_json.write(_folder() / "waiting" / f"{run}.json", {"texts": sorted(texts)})


def waiting() -> list[str]:
    found: list[str] = []
    for file in sorted(_folder().glob("waiting/*.json")):
        with suppress(OSError, InputError):
            if time.time() - file.stat().st_mtime < _FRESH_SECONDS:
                found += stored_json.read(file, lambda texts: texts)
            else:
                file.unlink()
    return found


def _folder() -> Path:
    return private.flower_home() / "fedlab"
