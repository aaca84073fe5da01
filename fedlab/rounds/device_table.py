"""`clock=file`: a user's table with a row for each client."""

from collections import Counter
from dataclasses import fields
from pathlib import Path

import numpy as np

from fedlab.config.schema import Decimal, Encoding
from fedlab.readers.files import require_path
from fedlab.readers.tables.columns import hashable, read_numbers, word
from fedlab.readers.tables.grids import Grid, plain
from fedlab.readers.tables.numbers import Numbers
from fedlab.readers.tables.rows import refuse_short_rows, refuse_totals, without_footnotes
from fedlab.readers.tables.table import Layout, read_table
from fedlab.rounds.devices import ClockChoice, Floats, Specifications
from fedlab.setup import Setup
from fedlab.support.errors import InputError, listing, suggest

_OPTIONAL = {"latency": 0.0, "availability": 1.0}
_COLUMNS = [field.name for field in fields(Specifications)]


class DeviceTable(ClockChoice):
    path: str
    sheet: str | None
    encoding: Encoding
    decimal: Decimal

    def specifications(self, setup: Setup) -> Specifications:
        try:
            return self._read(setup.clients)
        except InputError as error:  # the readers name the keys of the data
            text = str(error).replace(", or leave it empty", "")
            for key in ("decimal", "sheet", "encoding"):
                text = text.replace(f"data.{key}", f"clock.{key}")
            raise InputError(text) from None

    def _read(self, clients: list[str]) -> Specifications:
        require_path(path := Path(self.path))
        grid = read_table(path, Layout(["client"], "clock.path", self.sheet, self.encoding))
        refuse_short_rows(grid := without_footnotes(hashable(grid)))
        for name in grid.columns.keys() - {"client", *_COLUMNS}:
            # An optional column that is misspelt would be lost without a word.
            if hint := suggest(name, [each for each in _COLUMNS if each not in grid.columns]):
                raise InputError(f"{path} has a column {name}.{hint}")
        refuse_totals(grid, "client", ["client"])
        grid = grid.only(_rows_of(grid, clients))
        numbers = Numbers(grid, self.decimal, grid.columns.keys() & _COLUMNS)
        return Specifications(*(_column(grid, name, numbers) for name in _COLUMNS))


def _rows_of(grid: Grid, clients: list[str]) -> list[int]:
    spelt = plain if len(set(map(plain, clients))) == len(clients) else str
    names = [spelt(word(cell)) for cell in grid.columns["client"]]
    if "" in names:
        raise InputError(f"{grid.at(names.index(''), 'client')} is empty. Name the client.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{grid.path} has several rows for the client {listing(twice)}.")
    rows = {name: row for row, name in enumerate(names)}
    if missing := [name for name in clients if spelt(name) not in rows]:
        raise InputError(
            f"{grid.path} has no row for the client {listing(missing)}. Its clients are "
            f"{listing(map(word, grid.columns['client']))}."
        )
    return [rows[spelt(name)] for name in clients]


def _column(grid: Grid, name: str, numbers: Numbers) -> Floats:
    if name in _OPTIONAL and name not in grid.columns:
        return np.full(len(grid.rows), _OPTIONAL[name])
    if name not in grid.columns:
        raise InputError(f"{grid.path} needs a column {name}. It has {listing(grid.columns)}.")
    values = read_numbers(grid, name, numbers)
    fits, wanted = values > 0, "above 0"
    if name == "latency":
        fits, wanted = values >= 0, "0 or more"
    elif name == "availability":
        fits, wanted = fits & (values <= 1), "above 0 and at most 1"
    if not fits.all():
        row = int(fits.argmin())
        raise InputError(f"{grid.at(row, name)}: {grid.columns[name][row]!r} should be {wanted}.")
    return values
