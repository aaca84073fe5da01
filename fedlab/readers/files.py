"""What all readers of users' files share."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import webencodings
from numpy.typing import NDArray

from fedlab.support.errors import InputError, suggest

_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")


def require_path(path: Path) -> None:
    if not path.exists():
        neighbours = [other.name for other in path.parent.glob("*")]
        raise InputError(f"{path}: no such file or folder.{suggest(path.name, neighbours)}")


def is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "~$")) and path.name.lower() not in _SYSTEM_FILES


def visible_files(folder: Path) -> list[Path]:
    """At any depth, in order. Links to folders are followed."""
    found = []
    for entry in sorted(filter(is_visible, folder.iterdir())):
        is_loop = entry.is_symlink() and folder.resolve().is_relative_to(entry.resolve())
        found += [] if is_loop else visible_files(entry) if entry.is_dir() else [entry]
    return found


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, in the encoding of its byte-order mark, else in `encoding` or UTF-8."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return decode(content, path, encoding)


def decode(content: bytes, path: Path, encoding: str | None) -> str:
    encoding = _encoding_of(path, encoding)
    try:
        text = webencodings.decode(content, encoding or "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line} is not {encoding or 'UTF-8'} text. Save the file as UTF-8, or "
            "name its encoding, as in data.encoding=windows-1252. Among files of other encodings, "
            f"set 'data.encoding=[{path.name}:windows-1252]'."
        ) from None
    if "\0" in text or text.startswith("%PDF-"):
        raise InputError(
            f"{path} is not plain text. Save it as UTF-8, or move it out of the folder. If it is "
            "UTF-16 without a byte-order mark, set data.encoding=utf-16le."
        )
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _encoding_of(path: Path, setting: str | None) -> str | None:
    """The setting is one encoding, or a list such as [moscow.csv:cp1251,tokyo.csv:shift_jis]."""
    entries = (entry.rpartition(":") for entry in (setting or "").strip("[]").split(","))
    by_file = {name.strip(): encoding for name, _, encoding in entries}
    return by_file.get(path.name, by_file.get(""))


def numbered(texts: Sequence[str] | NDArray[Any]) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct texts in order, and each text's position among them."""
    places = {name: place for place, name in enumerate(in_order(set(texts)))}
    return list(places), np.array([places[text] for text in texts], np.int64)


def in_order(names: set[str]) -> list[str]:
    """Whole numbers by value, and anything else by letter."""
    try:
        return sorted(names, key=lambda name: (int(name), name))
    except ValueError:
        return sorted(names)
