"""The user's folder of text: a file or a subfolder for each client."""

import codecs
import unicodedata
from pathlib import Path

from fedlab.errors import InputError, listing

_MARKS = (
    *(
        (codecs.BOM_UTF32_LE, "utf-32"),
        (codecs.BOM_UTF32_BE, "utf-32"),
        (codecs.BOM_UTF8, "utf-8-sig"),
    ),
    *((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16")),
)
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")


def read_text_folder(folder: Path, notes: list[str]) -> dict[str, list[str]]:
    """Each client's documents, by the name of its file or subfolder."""
    if not folder.is_dir():
        raise InputError(
            f"data.path={folder} should be a folder with a text file or subfolder per client."
        )
    clients: dict[str, list[str]] = {}
    guessed: list[str] = []
    for entry in sorted(filter(_is_visible, folder.iterdir())):
        name = unicodedata.normalize("NFC", entry.name if entry.is_dir() else entry.stem)
        if name in clients:
            raise InputError(
                f"Two entries of {folder} would both be the client {name}. Rename one."
            )
        clients[name] = _read_entry(entry, guessed)
    _note_guesses(guessed, notes)
    return clients


def read_own_text(path: Path, notes: list[str]) -> list[str]:
    """One client's documents, from a file or a folder."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    guessed: list[str] = []
    documents = _read_entry(path, guessed)
    _note_guesses(guessed, notes)
    return documents


def _read_entry(entry: Path, guessed: list[str]) -> list[str]:
    return [
        _read(file, guessed)
        for file in (sorted(entry.rglob("*")) if entry.is_dir() else [entry])
        if file.is_file() and all(_is_visible(Path(part)) for part in file.relative_to(entry).parts)
    ]


def _note_guesses(guessed: list[str], notes: list[str]) -> None:
    if guessed:
        notes.append(
            f"These files are not UTF-8, and were read as Windows-1252: {listing(guessed)}."
        )


def _is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "~$")) and path.name.lower() not in _SYSTEM_FILES


def _read(path: Path, guessed: list[str]) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    marked = next((encoding for mark, encoding in _MARKS if content.startswith(mark)), None)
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
