"""Views from a folder of tables, from an .npz or a .mat, or made from the bundled digits."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from centralized.ha_imvc.views import Array
from fedlab.data.files import in_order, require_path
from fedlab.data.measurements import (
    Measurements,
    Reading,
    files_in,
    read_measurements,
    require_ignored,
)
from fedlab.data.npz import as_matrix, read_arrays
from fedlab.data.own_files import by_client
from fedlab.data.tables.columns import counts_rows, word
from fedlab.data.tables.grids import plain
from fedlab.errors import InputError, describe, listing, suggest
from fedlab.recipes.config import OwnFile

_LABEL_ARRAYS = ("y", "gt", "gnd", "label", "labels", "truth", "truelabel")
_NOT_INPUTS = re.compile(r"(sample[ _]?)?ids?|labels?|class|target")
_MASKS = re.compile(r"masks?|missing|observed|folds?|ind(ex|ices)?")


class ViewKeys(Reading):
    path: OwnFile = None
    views: list[str] = []  # noqa: RUF012 (pydantic copies it)
    label: str | None = None
    id: str | None = None


@dataclass(frozen=True)
class Multiview:
    about: str
    views: dict[str, Array]
    samples: list[str] | list[int]
    labels: NDArray[Any] | None
    columns: dict[str, list[str]]  # of the views that are tables


def load(
    keys: ViewKeys, notes: list[str], columns: dict[str, list[str]] | None = None
) -> Multiview:
    """With the `columns` of a fitted run, labels are not needed and whole views may be absent."""
    if keys.path is None:
        return _digits(keys)
    require_path(path := Path(keys.path))
    if path.is_dir():
        return _tables(path, keys, notes, columns)
    if path.suffix.lower() not in (".npz", ".mat"):
        raise InputError(
            f"{path} should be a folder with a table for each view, an .npz or a .mat."
        )
    return _archive(path, keys, columns)


def _archive(path: Path, keys: ViewKeys, fitted: object) -> Multiview:
    arrays = read_arrays(path) if path.suffix.lower() == ".npz" else _matlab(path)
    everything = list(arrays)

    def take(names: Iterable[str]) -> list[Any]:
        wanted = set(map(plain, names))
        return [arrays.pop(name) for name in list(arrays) if plain(name) in wanted]

    def named(key: str, name: str | None, otherwise: Iterable[str] = ()) -> Any:
        if not (found := take([name] if name else otherwise)):
            if name and fitted is None:
                raise InputError(f"{path} has no array {name} ({key}), but {listing(everything)}.")
            return None
        if np.squeeze(found[0]).ndim > 1:
            raise InputError(
                f"{path}: the array of {key} has the shape {found[0].shape}. It should hold one "
                "value for each sample, and not be one-hot."
            )
        if (found[0] != found[0]).any():
            raise InputError(f"{path}: the array of {key} has a missing value.")
        return np.ravel(found[0])

    take(keys.ignore)
    labels, ids = named("data.label", keys.label, _LABEL_ARRAYS), named("data.id", keys.id)
    if fitted is None:
        require_ignored(keys, everything)
    views = {n: as_matrix(f"{path}: {n}", arrays[n]) for n in _chosen(arrays, keys, fitted)}
    views = _samples_first(path, views, [each for each in (labels, ids) if each is not None])
    for name, x in () if keys.views else views.items():
        if _MASKS.fullmatch(plain(name)) and np.isin(x, (0, 1)).all():
            raise InputError(
                f"{path}: {name} looks like a mask, and would be read as a view. Write NaN in the "
                "missing rows of each view, and name it in data.ignore."
            )
        if _NOT_INPUTS.fullmatch(plain(name)) or (x.shape[1] == 1 and counts_rows(x[:, 0])):
            raise InputError(
                f"{path}: {name} looks like labels or identifiers. Name it in data.label, data.id "
                "or data.ignore, or in data.views if it is an input."
            )
    count = len(next(iter(views.values())))
    samples: Any = list(range(1, count + 1)) if ids is None else list(map(word, ids.tolist()))
    return Multiview(path.name, views, samples, labels, {})


def _chosen(found: dict[str, Any], keys: ViewKeys, fitted: object) -> list[str]:
    if (unknown := [name for name in keys.views if name not in found]) and fitted is None:
        raise InputError(
            f"There is no view {unknown[0]}, but {listing(found)}.{suggest(unknown[0], found)}"
        )
    if not (chosen := [name for name in keys.views or found if name in found]):
        raise InputError(f"{keys.path} holds none of the views.")
    return chosen


def _samples_first(path: Path, views: dict[str, Array], others: list[Any]) -> dict[str, Array]:
    """MATLAB's files often hold a sample in each column."""
    for turned in (views, {name: x.T for name, x in views.items()}):
        if len({len(x) for x in (*turned.values(), *others)}) == 1:
            return turned
    shapes = listing(f"{name} {x.shape}" for name, x in views.items())
    raise InputError(f"{path}: the views and labels need a row for each sample: {shapes}.")


def _matlab(path: Path) -> dict[str, Any]:
    """The cells of a cell array X become X1, X2 and so on."""
    from scipy.io import loadmat

    try:
        content = loadmat(path)
    except Exception as error:  # the reader's errors have no common base
        raise InputError(f"Cannot read {path}. Save it with -v7. {describe(error)}") from None
    arrays = {}
    for name, value in content.items():
        if name.startswith("__"):
            continue
        if value.dtype != object:
            arrays[name] = value
        elif plain(name) in _LABEL_ARRAYS:  # the same labels again for each view
            arrays[name] = value.flat[0]
        else:
            arrays |= {f"{name}{place}": cell for place, cell in enumerate(value.flat, 1)}
    return {name: x.toarray() if hasattr(x, "toarray") else x for name, x in arrays.items()}


def _tables(
    folder: Path, keys: ViewKeys, notes: list[str], columns: dict[str, list[str]] | None
) -> Multiview:
    files = by_client(files_in(folder))
    label, key = (name and plain(name) for name in (keys.label, keys.id))
    label = None if columns is not None and label == "last" else label  # new files may have none
    words = [name for name in (label, key) if name]
    chosen = [name for name in _chosen(files, keys, columns) if columns is None or name in columns]
    tables = {
        name: read_measurements(files[name], keys, words, keep_gaps=not key) for name in chosen
    }
    if columns is not None:
        tables = {name: table.in_order(columns[name]) for name, table in tables.items()}
    else:
        require_ignored(keys, (name for table in tables.values() for name in table.header))
        _refuse_shared_columns([table for table in tables.values() if table.names])
    if not tables:
        raise InputError(f"{folder} holds none of the views {listing(columns or ())}.")
    samples, places = _align(tables, key)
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
            known, given = labels[places[name]], table.texts[str(label)]
            if (clash := (known != "") & (given != "") & (known != given)).any():
                row = table.rows[clash.argmax()]
                raise InputError(f"{table.path}, row {row}: another view has another {label}.")
            labels[places[name]] = np.where(given == "", known, given)
    has_labels = bool(label) and columns is None
    if has_labels and (unknown := labels == "").any():
        hint = " If a table of its own has it, add that to data.views." * (len(chosen) < len(files))
        raise InputError(
            f"No view gives the {label} (data.label) of {samples[unknown.argmax()]}.{hint}"
        )
    names = {name: table.names for name, table in tables.items()}
    return Multiview(folder.name, views, samples, labels.astype(str) if has_labels else None, names)


def _align(tables: dict[str, Measurements], key: str | None) -> tuple[Any, dict[str, Any]]:
    """The samples, and each table's rows as positions among them."""
    if key is None:
        if len({len(table.x) for table in tables.values()}) > 1:
            counts = listing(f"{name} {len(table.x)}" for name, table in tables.items())
            raise InputError(
                f"The views differ in their rows: {counts}. Name a column of identifiers with "
                "data.id, or write NaN in the cells of each missing row."
            )
        count = len(next(iter(tables.values())).x)
        return list(range(1, count + 1)), dict.fromkeys(tables, np.arange(count))
    for table in tables.values():
        if key not in table.texts:
            raise InputError(f"{table.path} has no column {key} (data.id).")
        seen = {""}
        for row, name in zip(table.rows, table.texts[key]):
            if name in seen:
                raise InputError(f"{table.path}, row {row}: its {key} is missing or repeated.")
            seen.add(name)
    samples = in_order({name for table in tables.values() for name in table.texts[key]})
    place = {name: index for index, name in enumerate(samples)}
    return samples, {n: np.array([place[s] for s in t.texts[key]]) for n, t in tables.items()}


def _require_whole_rows(table: Measurements) -> None:
    seen = ~np.isnan(table.x).all(1)
    replace(table, x=table.x[seen], rows=np.array(table.rows)[seen].tolist()).require_complete()


def _refuse_shared_columns(tables: list[Measurements]) -> None:
    """Labels or identifiers among the inputs would give the answer away, or join wrong rows."""
    for table in tables:
        for name, values in zip(table.names, table.x.T):
            if _NOT_INPUTS.fullmatch(name):
                raise InputError(
                    f"{table.path} has a column {name}. Name it in data.label, data.id or "
                    "data.ignore, or rename it if it is an input."
                )
            if counts_rows(values):
                raise InputError(
                    f"{table.path}: the column {name} counts the rows. Name it in data.id or "
                    "data.ignore."
                )
    last = [table.x[:, -1] for table in tables]
    if len(last) > 1 and len(set(map(len, last))) == 1:
        spread = np.fmax.reduce(last) - np.fmin.reduce(last)
        if not np.nan_to_num(spread).any() and len(np.unique(last[0])) > 1:
            raise InputError(
                "Every view ends in the same column. If it holds classes: data.label=last."
            )


def _digits(keys: ViewKeys) -> Multiview:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = digits.images
    views = {
        "pixels": digits.data,
        "profiles": np.hstack([images.sum(1), images.sum(2)]),
        "spectrum": np.abs(np.fft.rfft2(images)).reshape(len(images), -1),
        "slopes": np.diff(images, axis=2).reshape(len(images), -1),
    }
    views = {name: views[name] for name in _chosen(views, keys, None)}
    samples = list(range(1, len(images) + 1))
    return Multiview("views of handwritten digits", views, samples, digits.target, {})
