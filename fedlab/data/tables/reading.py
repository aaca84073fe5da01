"""Labelled tables, in one file or in a file for each client."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedlab.config.schema import FileData
from fedlab.data.dataset import Column, Dataset, Indices, Samples
from fedlab.data.files import numbered
from fedlab.data.preprocessing import Profile, unit_notes
from fedlab.data.tables import columns
from fedlab.data.tables.columns import Kind, Values
from fedlab.data.tables.grids import Grid, plain, read_grid
from fedlab.data.tables.numbers import Numbers
from fedlab.data.tables.rows import sample_rows
from fedlab.errors import InputError, listing, suggest

_MOST_NUMBERED_CLASSES = 20  # more whole numbers than this may as well be a quantity
_MOST_COMPARED = 100  # clients whose units are compared


def load_tables(files: dict[str, Path], options: FileData, task: str) -> tuple[Dataset, list[str]]:
    """`files` are by client. A single file may have the name "" and a column of clients."""
    label, client = (name and plain(name) for name in (options.label, options.client))
    ignored, declared = ({plain(name) for name in o} for o in (options.ignore, options.categorical))
    grids = [read_grid(path, label, "data.label", options.sheet) for path in files.values()]
    assert label is not None
    if label == client:
        raise InputError(f"The column {label} cannot be both data.label and data.client.")
    known = {name for grid in grids for name in grid.columns}
    for key, names in (("data.ignore", ignored), ("data.categorical", declared)):
        for name in sorted(names - known):
            grids[0].notes.append(f"{key}: there is no column {name}.{suggest(name, known)}")
            if options.path:  # a node may lack what another node must leave out
                raise InputError(grids[0].notes[-1])
    features = _shared_features(grids, {label, client, *ignored})
    grids = [sample_rows(grid, label) for grid in grids]
    numbers = [Numbers(grid, options.decimal, [*features, label]) for grid in grids]
    kinds = {name: "category" if name in declared else _kind(grids, name) for name in features}
    parts = [columns.read_features(g, kinds, n, declared, True) for g, n in zip(grids, numbers)]
    table = {name: np.concatenate([part[name] for part in parts]) for name in features}
    notes = [note for grid in grids for note in grid.notes]
    if counters := [
        n for n in features if kinds[n] == "number" and columns.counts_rows(parts[0][n])
    ]:
        notes.append(f"{listing(counters)} counts the rows. If it is no input, set data.ignore.")

    if client:
        for grid in grids:
            grid.require(client, "data.client")
        owners = np.concatenate([columns.read_names(grid, client) for grid in grids])
    else:
        owners = np.repeat(np.array(list(files), object), [len(grid.rows) for grid in grids])
    clients, owned = numbered(owners)
    x, described = encode(table, kinds)
    if 1 < len(clients) <= _MOST_COMPARED:
        notes += unit_notes(
            {c: Profile.of(described, x[owned == n], None) for n, c in enumerate(clients)}
        )
    classes, y, values = _labels(grids, numbers, label, task)
    samples = Samples(x, y, None if clients == [""] else owned, values)
    dataset = Dataset(samples, None, classes, None if clients == [""] else clients)
    return replace(dataset, columns=described), notes


def encode(table: dict[str, Values], kinds: dict[str, Kind]) -> tuple[Values, list[Column]]:
    """One float for each cell: its number, or its category's position."""
    x, described = np.empty((len(next(iter(table.values()))), len(table))), []
    for index, (name, values) in enumerate(table.items()):
        categories = None
        if kinds[name] == "category":
            categories, values = numbered(values)
        x[:, index] = values
        described.append(Column(name, categories))
    return x, described


def _shared_features(grids: list[Grid], others: set[str | None]) -> list[str]:
    features = [name for name in grids[0].columns if name not in others]
    for grid in grids[1:]:
        if odd := sorted((grid.columns.keys() - others) ^ set(features)):
            raise InputError(
                f"Only one of {grids[0].path} and {grid.path} has the column {listing(odd)}. "
                "Rename it, or leave it out with data.ignore."
            )
    if not features:
        raise InputError(f"{grids[0].path} has no column left to learn from.")
    return features


def _kind(grids: list[Grid], name: str) -> Kind:
    found = {columns.kind_of(grid, name): grid.path for grid in grids}
    if {"number", "category"} <= found.keys():
        raise InputError(
            f"The column {name} holds numbers in {found['number']} and text in "
            f"{found['category']}. Make them alike."
        )
    return "category" if "category" in found else "number"


def _labels(
    grids: list[Grid], numbers: list[Numbers], label: str, task: str
) -> tuple[list[str], Indices, Values | None]:
    if task == "regression" or (task == "auto" and _kind(grids, label) == "number"):
        advice = ". If the labels are classes, set data.task=classification"
        values = np.concatenate(
            [columns.read_numbers(g, label, n, advice) for g, n in zip(grids, numbers)]
        )
        if task == "regression" or (values != values.round()).any():
            return [""], np.zeros(len(values), np.int64), values
        if (count := len(np.unique(values))) > _MOST_NUMBERED_CLASSES:
            raise InputError(
                f"The column {label} holds {count} different whole numbers. Say what they are, "
                "with data.task=regression or data.task=classification."
            )
        if np.abs(values).max() < 2**53:  # floats would merge longer codes
            return *numbered(values.astype(np.int64).astype(str).astype(object)), None
    names = np.concatenate([columns.read_names(grid, label) for grid in grids])
    return *numbered(names), None
