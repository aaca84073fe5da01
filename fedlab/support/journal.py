"""A file of JSON lines that only grows. A line is on the disk before what it records happens."""

import json
import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedlab.support import atomic, stored_json
from fedlab.support.versions import JSON_FORMAT


def append(path: Path, entry: Mapping[str, Any]) -> None:
    about = {"format": JSON_FORMAT, "time": datetime.now(UTC).isoformat(timespec="seconds")}
    path.touch(0o600)
    with atomic.naming(path), path.open("rb+") as file:
        if file.seek(0, os.SEEK_END) and file.seek(-1, os.SEEK_END) >= 0 and file.read(1) != b"\n":
            file.seek(0)  # a crash tore the last line, so what it records never happened
            file.truncate(file.seek(file.read().rfind(b"\n") + 1))
        file.write(json.dumps(about | dict(entry)).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def read(path: Path) -> Iterator[dict[str, Any]]:
    if not path.exists():
        return
    with path.open("rb") as file:
        for entry in (json.loads(line) for line in file if line.endswith(b"\n")):
            if entry["format"] > JSON_FORMAT:
                raise stored_json.newer(path)
            yield entry
