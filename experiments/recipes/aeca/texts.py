"""The texts to score, and the reference corpus."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from centralized.aeca.copies import once_each
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Encoding, Section
from fedlab.readers import corpora, records
from fedlab.readers.files import require_path, visible_files
from fedlab.readers.text_files import read_own_text
from fedlab.support.errors import InputError, listing

_WORDS = 64


class DataKeys(Section):
    path: OwnFile = None
    text: str | None = None
    label: str | None = None
    sheet: str | None = None
    encoding: Encoding = None
    nonmembers: OwnFile = None
    reference: OwnFile = None
    corpus: Literal["fortunes"] | None = None


@dataclass(frozen=True)
class Texts:
    names: list[Any]  # rows, or the names of files
    texts: list[str]
    members: NDArray[np.bool_] | None = None
    originals: NDArray[np.int64] | None = None  # equal for the copies of a text
    is_known: NDArray[np.bool_] | None = None  # whether data.nonmembers holds a copy

    def __getitem__(self, indices: Any) -> "Texts":
        marks: Any = (self.members, self.originals, self.is_known)
        return Texts(
            [self.names[i] for i in indices],
            [self.texts[i] for i in indices],
            *(None if each is None else each[indices] for each in marks),
        )

    def counted(self, without_known: bool = False) -> NDArray[np.intp]:
        """Return the indices of the texts that a figure counts: one of each text and label.

        Copies would weigh as several texts, and narrow the intervals.
        """
        if self.originals is None or self.is_known is None:
            return np.arange(len(self.texts))
        firsts = once_each(self.originals, *([] if self.members is None else [self.members]))
        return firsts[~self.is_known[firsts]] if without_known else firsts


def read_texts(path: Path, keys: DataKeys, notes: list[str], labelled: bool = False) -> Texts:
    """Read texts from a table, from a plain file with one per line, or from one file each."""
    require_path(path)
    files = visible_files(path) if path.is_dir() else [path]
    if tables := [file for file in files if file.suffix.lower() in records.SUFFIXES]:
        if len(tables) < len(files):
            raise InputError(f"{path} mixes plain files with others, such as {tables[0].name}.")
        parts = [_from_records(file, keys, notes, labelled) for file in files]
        if path.is_dir():
            return _joined(parts, [file.relative_to(path) for file in files])
        return parts[0]
    if labelled and keys.label:
        raise InputError(f"data.label needs a table or JSON lines, and {path} is plain text.")
    texts = read_own_text(path, keys.encoding)
    named: Any = (
        enumerate(texts[0].split("\n"), 1)
        if path.is_file()
        else zip((file.relative_to(path).as_posix() for file in files), texts)
    )
    if not (found := {name: text.strip() for name, text in named if text.strip()}):
        raise InputError(f"{path} holds no text.")
    return Texts(list(found), list(found.values()))


def _from_records(path: Path, keys: DataKeys, notes: list[str], labelled: bool) -> Texts:
    columns = [keys.text] if keys.text else ["text", "input"]
    grid = records.read_records(path, columns, keys.sheet, keys.encoding)
    notes += grid.notes
    label = labelled and (keys.label or "label" in grid.columns)
    members = np.array(records.truths_in(grid, keys.label or "label")) if label else None
    return Texts(list(grid.rows), records.texts_in(grid, *columns), members)


def _joined(parts: list[Texts], files: list[Path]) -> Texts:
    labels = [part.members for part in parts if part.members is not None]
    if 0 < len(labels) < len(parts):
        raise InputError(f"Of the files {listing(files)}, only some have labels.")
    names = [f"{file.as_posix()}:{row}" for file, part in zip(files, parts) for row in part.names]
    texts = [text for part in parts for text in part.texts]
    return Texts(names, texts, np.concatenate(labels) if labels else None)


def from_the_manual(rng: np.random.Generator, count: int) -> tuple[Texts, list[str]]:
    """Return passages of Python's manual to score, and its other passages as the reference."""
    words = corpora.bundled_text()["prose"][0].split()
    passages = [" ".join(words[at : at + _WORDS]) for at in range(0, len(words) - _WORDS, _WORDS)]
    passages = [passages[index] for index in rng.permutation(len(passages))]
    return Texts(list(range(1, count + 1)), passages[:count]), passages[count:]


def read_reference(keys: DataKeys, notes: list[str]) -> list[str]:
    own = read_texts(Path(keys.reference), keys, notes).texts if keys.reference else []
    return own + (corpora.fortunes(["en"])["en"] if keys.corpus else [])
