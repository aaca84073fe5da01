"""What all readers of users' files share."""

import codecs
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.errors import InputError, listing, suggest

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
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


def read_text(path: Path, guessed: list[str]) -> str:
    """Adds the file's name to `guessed` if its encoding had to be."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    marked = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    for encoding in [marked] if marked else ["utf-8", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" in text or text.startswith("%PDF-"):
            break
        if encoding == "cp1252":
            guessed.append(path.name)
        return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))
    raise InputError(f"{path} is not plain text. Save it as UTF-8, or move it out of the folder.")


def encoding_note(guessed: list[str]) -> list[str]:
    note = f"These files are not UTF-8, and were read as Windows-1252: {listing(guessed)}."
    return [note] if guessed else []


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
