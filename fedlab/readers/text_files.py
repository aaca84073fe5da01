"""The user's folder of text: a file or a subfolder for each client."""

import unicodedata
from pathlib import Path

from fedlab.readers.files import is_visible, read_text, visible_files
from fedlab.support.errors import InputError


def read_text_folder(folder: Path, encoding: str | None) -> dict[str, list[str]]:
    """Each client's documents, by the name of its file or subfolder."""
    if not folder.is_dir():
        raise InputError(
            f"data.path={folder} should be a folder with a text file or subfolder per client."
        )
    clients: dict[str, list[str]] = {}
    for entry in sorted(filter(is_visible, folder.iterdir())):
        name = unicodedata.normalize("NFC", entry.name if entry.is_dir() else entry.stem)
        if name in clients:
            raise InputError(
                f"Two entries of {folder} would both be the client {name}. Rename one."
            )
        clients[name] = _read_entry(entry, encoding)
    return clients


def read_own_text(path: Path, encoding: str | None = None) -> list[str]:
    """One client's documents, from a file or a folder."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    return _read_entry(path, encoding)


def _read_entry(entry: Path, encoding: str | None) -> list[str]:
    return [
        read_text(file, encoding) for file in (visible_files(entry) if entry.is_dir() else [entry])
    ]
