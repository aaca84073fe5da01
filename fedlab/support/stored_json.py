"""JSON files that state their format, so that each release knows what it can open."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from fedlab.support import atomic
from fedlab.support.errors import InputError, describe
from fedlab.support.versions import JSON_FORMAT

File = str | os.PathLike[str]
Loaded = TypeVar("Loaded")


def text(content: Mapping[str, Any], kind: str | None = None) -> str:
    """A file whose name is the user's choice has a `kind`."""
    about = ({"kind": kind} if kind else {}) | {"format": JSON_FORMAT}
    return json.dumps({**about, **content}, indent=1) + "\n"


def write(path: File, content: Mapping[str, Any], kind: str | None = None) -> None:
    (target := Path(path).expanduser()).parent.mkdir(parents=True, exist_ok=True)
    atomic.write(target, text(content, kind))


def read(path: File, build: Callable[..., Loaded], kind: str | None = None) -> Loaded:
    """`build` takes the content's entries by name."""
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
        if content.pop("kind", None) != kind:
            raise ValueError("it is of another kind")
        if content.pop("format") <= JSON_FORMAT:
            return build(**content)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        what = f" as a {kind}" if kind else ""
        raise InputError(f"Cannot read {path}{what}: {describe(error)}") from None
    raise newer(path)


def lines(records: Iterable[Mapping[str, Any]]) -> str:
    """Rows of a run folder, whose summary states their format."""
    return "".join(json.dumps(record) + "\n" for record in records)


def newer(path: File) -> InputError:
    return InputError(f"{path} was written by a newer fedlab. Upgrade to open it.")
