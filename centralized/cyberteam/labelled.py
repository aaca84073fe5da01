"""Reads labelled texts: descriptions with a CVSS vector, and sentences with techniques."""

import re
from collections.abc import Sequence
from typing import Any

from centralized.cyberteam.facts import Example
from centralized.cyberteam.prose import key_of, tidy
from centralized.cyberteam.severity import fields_in, vector_of
from centralized.cyberteam.statements import without_statements
from centralized.cyberteam.stix import CVE
from fedlab.readers import records
from fedlab.readers.tables.grids import Grid
from fedlab.support.errors import InputError

TEXTS = ("text", "description", "sentence", "input", "report")
TECHNIQUE = re.compile(r"\bT\d{4}(?:\.\d{3})?\b", re.I)
_VECTORS, _TECHNIQUES = ("cvss_vector", "vector", "gt"), ("label", "labels", "techniques", "gt")


def identity(text: str) -> str:
    """Return a key that copies of a text share, even if one begins with a CVE id or a heading."""
    bare = without_statements(f"Vulnerability: {CVE.sub('', text).removeprefix('Vulnerability:')}")
    return key_of(bare.removeprefix("Vulnerability:"))


def vectors_in(grid: Grid) -> list[Example] | None:
    """Return each text with its CVSS vector, or None if the table has no such column."""
    column = next((name for name in _VECTORS if name in grid.columns), None)
    if column is None or (column == "gt" and TECHNIQUE.search(str(grid.columns[column][0]))):
        return None
    found = []
    for index, text in enumerate(records.texts_in(grid, *TEXTS)):
        if not (fields := fields_in(cell := str(grid.columns[column][index]))):
            raise InputError(f"{grid.at(index, column)}: {cell[:60]!r} is no CVSS 3 base vector.")
        found.append(Example(tidy(text), vector_of(fields)))
    return found


def techniques_in(grid: Grid) -> list[tuple[str, list[str]]] | None:
    """Return each text with its technique ids, or None if the table has no such column."""
    column = next((name for name in _TECHNIQUES if name in grid.columns), None)
    if column is None:
        return None
    found = []
    for index, text in enumerate(records.texts_in(grid, *TEXTS)):
        ids = items_of(grid.columns[column][index])
        if wrong := [id for id in ids if not TECHNIQUE.fullmatch(id)]:
            where = grid.at(index, column)
            raise InputError(f"{where}: {wrong[0][:60]!r} is no technique's id, as T1059.001 is.")
        found.append((text, [id.upper() for id in ids]))
    return found


def items_of(cell: Any) -> list[str]:
    """Return the items of a list, or of a cell split at commas, semicolons or line breaks."""
    if isinstance(cell, str) or not isinstance(cell, Sequence):
        text = records.text_of_cell(cell).strip()
        parts = re.split(r"[,;\n]", text[1:-1] if text[:1] + text[-1:] == "[]" else text)
        cell = [part.strip().strip("'\"") for part in parts]
    return [text for each in cell if (text := str(each).strip())]
