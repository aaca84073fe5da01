"""Finds the column that names each sample in several tables, so that their rows can be matched."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedlab.readers.tables.columns import MOMENT, word
from fedlab.readers.tables.identifiers import names_a_person
from fedlab.support.errors import InputError, listing

_ID_NAME = re.compile(
    r"(sample|specimen|case|record|item)[ _.-]?(id|no|nr|num|number|code|name|key)?"
    r"|(.*[ _.-])?(ids?|uu?id|barcode|identifier|accession)|key"
)
_WHOLE = re.compile(r"\d+")
_NUMBER = re.compile(r"[-+]?(\d*[.,])?\d+(e[-+]?\d+)?")
_LEAST_VALUES = 10  # in a column whose name does not say that it holds identifiers
_MOSTLY = 0.6  # of such a column's cells differ
_MOST_UNNAMED = 3  # such columns of numbers or dates in one table: more are inputs, such as ranks
_SHARED, _SHARED_NUMBERS = 0.1, 0.8  # of the shorter column: numbers also meet by chance


def names_samples(column: str) -> bool:
    return names_a_person(column) or bool(_ID_NAME.fullmatch(column.casefold()))


def look(name: str) -> str:
    """Return an identifier without letter case or leading zeros, which exports often change."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", name.casefold())


def identifiers(cells: Sequence[Any]) -> list[str]:
    """Return the cells as text, with "" for a missing one."""
    texts = ("" if cell is None else word(cell) for cell in cells)
    return ["" if text.casefold() in ("nan", "na", "<na>") else text for text in texts]


@dataclass(frozen=True)
class _Column:
    name: str
    cells: list[str]

    @cached_property
    def values(self) -> set[str]:
        return set(self.cells) - {""}

    @cached_property
    def is_unique(self) -> bool:
        return len(self.values) == len(self.cells) - self.cells.count("")

    @cached_property
    def counts_rows(self) -> bool:
        return any(
            all(cell in ("", str(row)) for row, cell in enumerate(self.cells, start))
            for start in (0, 1)
        )

    @cached_property
    def is_clear(self) -> bool:
        """Whether its name or its text shows that it is no measurement, category or date."""
        is_varied = len(self.values) >= _LEAST_VALUES
        if names_samples(self.name) and (self.is_unique or names_a_person(self.name)):
            return self.is_unique or is_varied
        is_text = not any(_NUMBER.fullmatch(each) or MOMENT.match(each) for each in self.values)
        mostly_distinct = len(self.values) >= _MOSTLY * (len(self.cells) - self.cells.count(""))
        return is_varied and mostly_distinct and (is_text or names_samples(self.name))

    def goes_with(self, other: "_Column") -> bool:
        if self.counts_rows and other.counts_rows and len(self.cells) != len(other.cells):
            return False  # each table numbers its own rows
        shared = len(self.values & other.values) / min(len(self.values), len(other.values))
        if self.is_clear and other.is_clear:
            return shared >= _SHARED
        related = self.name == other.name or self.is_clear or other.is_clear
        return related and shared >= _SHARED_NUMBERS


def find_ids(tables: Mapping[Any, Mapping[str, Sequence[Any]]], way_out: str) -> dict[Any, str]:
    """Return, for each table that has one, the column of identifiers that it shares with others.

    Identifiers that never repeat come first, then those that do more than count the rows, and
    then those that are named as such. Equally good columns must pair the rows alike.
    """
    columns = {table: _candidates(own) for table, own in tables.items()}
    ranked = defaultdict(list)
    for first, seed in ((table, column) for table, own in columns.items() for column in own):
        group = {first: seed}
        for table, own in columns.items():
            fitting = [c for c in own if any(map(c.goes_with, group.values()))]
            if table != first and fitting:
                group[table] = max(fitting, key=lambda c: (c.name == seed.name, *_merits([c])))
        if len(group) > 1:
            ranked[*_merits(list(group.values())), len(group)].append(group)
    if not ranked:
        return {}
    best = ranked[max(ranked)]
    if len({_pairing(group) for group in best}) > 1:
        names = dict.fromkeys(column.name for group in best for column in group.values())
        raise InputError(
            f"The columns {listing(names)} could each name the samples, and they pair the views' "
            f"rows differently. {way_out}"
        )
    return {table: best[0][table].name for table in tables if table in best[0]}


def line_up(ids: Sequence[Sequence[str]]) -> bool:
    """Return whether the tables name the same sample in each row, wherever they name one."""
    if len(set(map(len, ids))) > 1:
        return False
    return all(len({look(name) for name in row if name}) <= 1 for row in zip(*ids))


def require_one_spelling(ids: Mapping[Any, Sequence[str]]) -> None:
    """Refuse P007 in one table and p7 in another, which would become two samples."""
    spellings: dict[str, tuple[Any, str]] = {}
    known = {table: set(own) for table, own in ids.items()}
    for table, name in ((table, name) for table, own in ids.items() for name in own):
        other, first = spellings.setdefault(look(name), (table, name))
        if first not in known[table] and name not in known[other]:
            raise InputError(
                f"View {other} has the sample {first!r}, and view {table} has {name!r}. Spell "
                "them alike."
            )


def ids_of_frames(Xs: Sequence[Any]) -> dict[int, str]:
    """Return the column of identifiers of each view that is a data frame and has one."""
    frames = {view: x for view, x in enumerate(Xs) if hasattr(x, "columns")}
    cells = {
        view: {str(name): own.to_numpy() for name, own in x.items()} for view, x in frames.items()
    }
    return find_ids(cells, "Drop all of them but one.")


def matched_frames(Xs: Sequence[Any], ids: Mapping[int, str]) -> tuple[list[Any], list[str] | None]:
    """Return the views without their columns `ids` and in one order, and the samples' names.

    The order is that in which the samples first appear. The names are None if no row had to move.
    """
    labels = {v: {str(c): c for c in getattr(Xs[v], "columns", ())} for v in ids if v < len(Xs)}
    keys = {view: own[ids[view]] for view, own in labels.items() if ids[view] in own}
    names = {view: identifiers(Xs[view][key].tolist()) for view, key in keys.items()}
    views = [x.drop(columns=keys[view]) if view in keys else x for view, x in enumerate(Xs)]
    if line_up(list(names.values())):
        whole = len(keys) == len(Xs)  # then their indexes do not matter
        return [x.reset_index(drop=True) if whole else x for x in views], None
    for view in range(len(Xs)):
        if view not in names or "" in names[view] or len(set(names[view])) < len(names[view]):
            raise InputError(
                f"The views' rows differ in their {listing(set(ids.values()))}, and cannot be "
                f"matched by it: in view {view} it is missing or repeated."
            )
    require_one_spelling(names)
    samples = list(dict.fromkeys(name for own in names.values() for name in own))
    return [x.set_axis(names[view]).reindex(samples) for view, x in enumerate(views)], samples


def _candidates(table: Mapping[str, Sequence[Any]]) -> list[_Column]:
    clear, numbers = [], []
    for name, cells in table.items():
        first = [cell for cell in identifiers(cells[:50]) if cell]
        if any(_NUMBER.fullmatch(cell) and not _WHOLE.fullmatch(cell) for cell in first):
            continue
        repeats = len(set(first)) < len(first) and all(map(_WHOLE.fullmatch, first))
        if repeats and not names_samples(name):
            continue  # most columns end here, and the rest of their cells are never read
        column = _Column(name, [look(cell) for cell in identifiers(cells)])
        if column.values and column.is_clear:
            clear.append(column)
        elif column.is_unique and len(column.values) >= _LEAST_VALUES and not column.counts_rows:
            numbers.append(column)
    return clear + (numbers if len(numbers) <= _MOST_UNNAMED else [])


def _merits(columns: list[_Column]) -> tuple[bool, bool, bool]:
    return (
        all(column.is_unique for column in columns),
        not all(column.counts_rows for column in columns),
        any(names_samples(column.name) for column in columns),
    )


def _pairing(group: Mapping[Any, _Column]) -> frozenset[Any]:
    rows = defaultdict(set)
    for table, column in group.items():
        for row in np.flatnonzero(column.cells):
            rows[column.cells[row]].add((table, int(row)))
    return frozenset(map(frozenset, rows.values()))
