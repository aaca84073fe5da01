"""The rows of several files as one table, so that every check holds across the files."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fedlab.readers import hashing
from fedlab.readers.dataset import Hashes, Indices
from fedlab.readers.files import numbered
from fedlab.readers.tables import columns
from fedlab.readers.tables.columns import Kind, Values
from fedlab.readers.tables.grids import Grid
from fedlab.readers.tables.numbers import Numbers, is_gap, is_missing
from fedlab.support.errors import InputError


class Pooled:
    def __init__(
        self, grids: list[Grid], decimal: str, used: Sequence[str], strict: bool = False
    ) -> None:
        """The columns that are `used` show each file's decimal mark."""
        self.grids = grids
        self.place = str(grids[0].path if len(grids) == 1 else grids[0].path.parent)
        self.files = np.repeat(np.arange(len(grids)), [len(grid.rows) for grid in grids])
        self.names = list(dict.fromkeys(name for grid in grids for name in grid.columns))
        self._numbers = [
            Numbers(grid, decimal, [name for name in used if name in grid.columns], strict)
            for grid in grids
        ]
        self._kinds: dict[str, Kind] = {}
        self._read: dict[str, Values] = {}

    def cells(self, name: str) -> list[Any]:
        """A file that lacks the column has empty cells there."""
        return [c for grid in self.grids for c in grid.columns.get(name, [""] * len(grid.rows))]

    def kind(self, name: str) -> Kind:
        if name not in self._kinds:
            found = {columns.kind_of(g, name): g.path for g in self.grids if name in g.columns}
            if {"number", "category"} <= found.keys():
                raise InputError(
                    f"The column {name} holds numbers in {found['number']} and text in "
                    f"{found['category']}. Make them alike."
                )
            self._kinds[name] = "category" if "category" in found else "number"
        return self._kinds[name]

    def numbers(self, name: str, advice: str = "") -> Values:
        if name not in self._read:
            parts = [
                columns.read_numbers(grid, name, numbers, advice)
                if name in grid.columns
                else np.full(len(grid.rows), np.nan)
                for grid, numbers in zip(self.grids, self._numbers)
            ]
            self._read[name] = np.concatenate(parts)
        return self._read[name]

    def categories(self, name: str, declared: bool) -> Values:
        return columns.read_categories(self._joined(name), name, declared)

    def names_in(self, name: str, across_files: bool = True) -> Values:
        """Return labels or clients, of which no two may look alike."""
        if across_files:
            return columns.read_names(self._joined(name), name)
        return np.concatenate([columns.read_names(grid, name) for grid in self.grids])

    def refuse_errors(self, name: str) -> None:
        columns.refuse_errors(self._joined(name), name)

    def words(self, name: str) -> list[str]:
        """Return the cells without letter case or leading zeros, and "" where one is missing."""
        cells = self.cells(name)
        texts = {c: "" if is_gap(c) else columns.word(c).casefold() for c in set(cells)}
        texts = {c: (t.lstrip("0") or "0") if t.isdecimal() else t for c, t in texts.items()}
        return [texts[cell] for cell in cells]

    def codes(self, name: str) -> Indices:
        """Number the column's `words` in their order, with -1 where one is missing."""
        words = np.array(self.words(name), object)
        codes = np.full(len(words), -1)
        codes[words != ""] = numbered(words[words != ""])[1]
        return codes

    def numbers_if_any(self, name: str) -> Values | None:
        with suppress(InputError):
            if self.kind(name) == "number":
                return self.numbers(name)
        return None

    def has_dates(self, name: str) -> bool:
        cell = next((cell for cell in self.cells(name) if not is_missing(cell)), "")
        return columns.is_date(cell) or bool(columns.MOMENT.match(str(cell).strip().casefold()))

    def hashes(self, names: Sequence[str]) -> Hashes:
        """Hash each row's cells in these columns, however they are spelled or ordered."""
        total = np.zeros(len(self.files), np.uint64)
        for name in names:
            if (values := self.numbers_if_any(name)) is not None:
                total += hashing.of_named(name, hashing.of_numbers(values))
            elif not self.has_dates(name):
                total += hashing.of_named(name, hashing.of_texts(self.words(name)))
        return total

    def _joined(self, name: str) -> Grid:
        if len(self.grids) == 1:
            return self.grids[0]
        rows, files = zip(*((row, grid.path) for grid in self.grids for row in grid.rows))
        return Grid(self.grids[0].path.parent, {name: self.cells(name)}, rows, files=files)
