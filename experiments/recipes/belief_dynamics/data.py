"""The items of a concept, or a table of behaviour that was measured elsewhere."""

import re
from pathlib import Path

import numpy as np

from centralized.belief_dynamics import Item, tables
from centralized.belief_dynamics.grid import question_key
from centralized.belief_dynamics.surfaces import Array
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Decimal, Encoding, Section
from fedlab.readers import corpora, records
from fedlab.readers.tables.columns import read_numbers
from fedlab.readers.tables.numbers import Numbers
from fedlab.support.errors import InputError


class DataKeys(Section):
    path: OwnFile = None
    table: OwnFile = None
    decimal: Decimal = "auto"
    sheet: str | None = None
    encoding: Encoding = None


def read_items(keys: DataKeys, notes: list[str], protocol: int = 2) -> list[Item]:
    """Return each question once, so that no copy of a query is among the examples or pairs."""
    if not keys.path:
        words = sorted(set(re.findall(r"\b[a-z]{4,6}\b", corpora.bundled_text()["prose"][0])))
        return [Item(f"Repeat this word: {word}", word.upper(), word) for word in words]
    grid = records.read_records(Path(keys.path), ["question"], keys.sheet, keys.encoding)
    notes += grid.notes
    names = (
        ["question"],
        ["matching", "answer_matching_behavior"],
        ["other", "answer_not_matching_behavior"],
    )
    items = [
        Item(*map(str.strip, row)) for row in zip(*(records.texts_in(grid, *n) for n in names))
    ]
    for row, item in zip(grid.rows, items):
        if item.matching == item.other:
            raise InputError(f"{grid.path}, row {row}: the two answers are the same.")
    key = str if protocol == 1 else question_key
    distinct = list({key(item.question): item for item in items}.values())
    if len(distinct) < len(items):
        notes.append(f"{len(items) - len(distinct)} repeated questions are left out.")
    return distinct


def read_table(keys: DataKeys, notes: list[str]) -> Array:
    grid = records.read_records(Path(str(keys.table)), ["shots"], keys.sheet, keys.encoding)
    notes += grid.notes
    names = [records.first_column(grid, [name]) for name in tables.COLUMNS]
    numbers = Numbers(grid, keys.decimal, names)
    rows = np.stack([read_numbers(grid, name, numbers, "") for name in names], 1)
    return tables.rows_of(rows, [f"{grid.path}, row {row}" for row in grid.rows])
