"""Views from a folder with a table for each, whose rows are matched to each other."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from centralized.ha_imvc import matching
from experiments.recipes.ha_imvc.multiview import (
    NOT_INPUTS,
    Multiview,
    ViewKeys,
    chosen_views,
    holds_ids,
)
from fedlab.data.own_files import by_client
from fedlab.readers.files import in_order
from fedlab.readers.measurements import (
    Measurements,
    files_in,
    grid_of_measurements,
    read_measurements,
    require_ignored,
)
from fedlab.readers.tables.columns import counts_rows
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import InputError, listing


def read_tables(
    folder: Path,
    keys: ViewKeys,
    notes: list[str],
    protocol: int,
    columns: dict[str, list[str]] | None,
    fitted_ids: dict[str, str],
) -> Multiview:
    files = by_client(files_in(folder))
    label, key = (name and plain(name) for name in (keys.label, keys.id))
    label = None if columns is not None and label == "last" else label  # new files may have none
    chosen = [
        name for name in chosen_views(files, keys, columns) if columns is None or name in columns
    ]
    ids = dict.fromkeys(chosen, key) if key else fitted_ids
    if not ids and protocol > 1 and len(chosen) > 1:
        cells = {name: _cells(files[name], keys, label) for name in chosen}
        ids = matching.find_ids(cells, "Name the right one with data.id.")
    tables = {
        name: read_measurements(
            files[name], keys, list(filter(None, (label, ids.get(name)))), keep_gaps=not key
        )
        for name in chosen
    }
    if columns is not None:
        tables = {name: table.in_order(columns[name]) for name, table in tables.items()}
    else:
        require_ignored(keys, (name for table in tables.values() for name in table.header))
        _reject_label_and_id_columns([table for table in tables.values() if table.names], protocol)
    if not tables:
        raise InputError(f"{folder} holds none of the views {listing(columns or ())}.")
    given = {n: t.texts[ids[n]] for n, t in tables.items() if ids.get(n) in t.texts}
    if not key and _go_by_position(tables, given):
        samples, places = _by_position(tables)
    else:
        tables = {name: _without_blank_rows(table) for name, table in tables.items()}
        samples, places = _by_ids(tables, ids)
        if protocol > 1:
            matching.require_one_spelling({n: list(t.texts[ids[n]]) for n, t in tables.items()})
    if given and not key:
        found = listing(dict.fromkeys(ids[name] for name in given))
        notes.append(f"The column {found} names the samples: it matches the rows, and is no input.")
    views, labels = {}, np.full(len(samples), "", object)
    for name, table in tables.items():
        notes += table.notes
        if table.names:
            _require_whole_rows(table)
            views[name] = np.full((len(samples), len(table.names)), np.nan)
            views[name][places[name]] = table.x
        elif label not in table.texts or all(not each.names for each in tables.values()):
            raise InputError(f"{table.path} has no column of numbers.")
        if label in table.texts and columns is None:
            known, own = labels[places[name]], table.texts[str(label)]
            if (clash := (known != "") & (own != "") & (known != own)).any():
                row = table.rows[clash.argmax()]
                raise InputError(f"{table.path}, row {row}: another view has another {label}.")
            labels[places[name]] = np.where(own == "", known, own)
    has_labels = bool(label) and columns is None
    if has_labels and (unknown := labels == "").any():
        hint = " If a table of its own has it, add that to data.views." * (len(chosen) < len(files))
        raise InputError(
            f"No view gives the {label} (data.label) of {samples[unknown.argmax()]}.{hint}"
        )
    names = {name: table.names for name, table in tables.items()}
    classes = labels.astype(str) if has_labels else None
    return Multiview(folder.name, views, samples, classes, names, {} if key else ids)


def _cells(file: Path, keys: ViewKeys, label: str | None) -> dict[str, Sequence[Any]]:
    """Return the columns that could name the samples, which ignored ones can."""
    if file.suffix.lower() in (".npy", ".npz"):
        return {}
    columns = grid_of_measurements(file, keys, True).columns
    label = list(columns)[-1] if label == "last" and label not in columns else label
    return {name: cells for name, cells in columns.items() if name != label}


def _go_by_position(tables: dict[str, Measurements], ids: dict[str, Any]) -> bool:
    """Return whether the identifiers leave the order as it is, and cannot name every sample."""
    usable = [len(set(own) - {""}) == len(own) for own in ids.values()]
    return usable.count(True) < len(tables) and matching.line_up(list(ids.values()))


def _by_position(tables: dict[str, Measurements]) -> tuple[Any, dict[str, Any]]:
    """Return the samples, and each table's rows as positions among them."""
    if len({len(table.x) for table in tables.values()}) > 1:
        counts = listing(f"{name} {len(table.x)}" for name, table in tables.items())
        raise InputError(
            f"The views differ in their rows: {counts}. Name a column of identifiers with "
            "data.id, or write NaN in the cells of each missing row."
        )
    count = len(next(iter(tables.values())).x)
    return list(range(1, count + 1)), dict.fromkeys(tables, np.arange(count))


def _by_ids(tables: dict[str, Measurements], ids: dict[str, str]) -> tuple[Any, dict[str, Any]]:
    """Return the samples, and each table's rows as positions among them."""
    for view, table in tables.items():
        if (key := ids.get(view, next(iter(ids.values())))) not in table.texts:
            raise InputError(f"{table.path} has no column {key} (data.id) to match its rows by.")
        seen = {""}
        for row, name in zip(table.rows, table.texts[key]):
            if name in seen:
                raise InputError(f"{table.path}, row {row}: its {key} is missing or repeated.")
            seen.add(name)
    names = {view: table.texts[ids[view]] for view, table in tables.items()}
    samples = in_order({name for own in names.values() for name in own})
    place = {name: index for index, name in enumerate(samples)}
    return samples, {view: np.array([place[name] for name in own]) for view, own in names.items()}


def _without_blank_rows(table: Measurements) -> Measurements:
    kept = np.any([~np.isnan(table.x).all(1), *(own != "" for own in table.texts.values())], 0)
    texts = {name: own[kept] for name, own in table.texts.items()}
    return replace(table, x=table.x[kept], rows=np.array(table.rows)[kept].tolist(), texts=texts)


def _require_whole_rows(table: Measurements) -> None:
    seen = ~np.isnan(table.x).all(1)
    replace(table, x=table.x[seen], rows=np.array(table.rows)[seen].tolist()).require_complete()


def _reject_label_and_id_columns(tables: list[Measurements], protocol: int) -> None:
    """Labels or identifiers among the inputs would give the answer away, or join wrong rows."""
    for table in tables:
        for name, values in zip(table.names, table.x.T):
            if NOT_INPUTS.fullmatch(name):
                raise InputError(
                    f"{table.path} has a column {name}. Name it in data.label, data.id or "
                    "data.ignore, or rename it if it is an input."
                )
            if counts_rows(values):
                raise InputError(
                    f"{table.path}: the column {name} counts the rows. Name it in data.id or "
                    "data.ignore."
                )
            if protocol > 1 and holds_ids(name, values):
                raise InputError(
                    f"{table.path}: the column {name} looks like identifiers. Name it in data.id "
                    "or data.ignore, or rename it if it is an input."
                )
    last = [table.x[:, -1] for table in tables]
    if len(last) > 1 and len(set(map(len, last))) == 1:
        spread = np.fmax.reduce(last) - np.fmin.reduce(last)
        if not np.nan_to_num(spread).any() and len(np.unique(last[0])) > 1:
            raise InputError(
                "Every view ends in the same column. If it holds classes: data.label=last."
            )
