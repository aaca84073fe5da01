"""Views from a folder of tables, from an .npz or a .mat, or made from the bundled digits."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from centralized.ha_imvc.views import Array
from experiments.recipes.ha_imvc.multiview import (
    NOT_INPUTS,
    Multiview,
    ViewKeys,
    chosen_views,
    holds_ids,
)
from experiments.recipes.ha_imvc.tables import read_tables
from fedlab.readers.files import require_path
from fedlab.readers.measurements import require_ignored
from fedlab.readers.npz import as_matrix, read_arrays
from fedlab.readers.tables.columns import counts_rows, word
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import InputError, describe, listing

_LABEL_ARRAYS = ("y", "gt", "gnd", "label", "labels", "truth", "truelabel")
_MASKS = re.compile(r"masks?|missing|observed|folds?|ind(ex|ices)?")


def load(
    keys: ViewKeys,
    notes: list[str],
    protocol: int,
    columns: dict[str, list[str]] | None = None,
    ids: dict[str, str] | None = None,
) -> Multiview:
    """With the `columns` of a fitted run, labels are not needed and whole views may be absent.

    `ids` are the columns by which that run matched its tables.
    """
    if keys.path is None:
        return _digits(keys)
    require_path(path := Path(keys.path))
    if path.is_dir():
        return read_tables(path, keys, notes, protocol, columns, ids or {})
    if path.suffix.lower() not in (".npz", ".mat"):
        raise InputError(
            f"{path} should be a folder with a table for each view, an .npz or a .mat."
        )
    return _archive(path, keys, protocol, columns)


def _archive(path: Path, keys: ViewKeys, protocol: int, fitted: object) -> Multiview:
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
    views = {n: as_matrix(f"{path}: {n}", arrays[n]) for n in chosen_views(arrays, keys, fitted)}
    views = _samples_first(path, views, [each for each in (labels, ids) if each is not None])
    for name, x in () if keys.views else views.items():
        if _MASKS.fullmatch(plain(name)) and np.isin(x, (0, 1)).all():
            raise InputError(
                f"{path}: {name} looks like a mask, and would be read as a view. Write NaN in the "
                "missing rows of each view, and name it in data.ignore."
            )
        is_id = counts_rows(x[:, 0]) or (protocol > 1 and holds_ids(name, x[:, 0]))
        if NOT_INPUTS.fullmatch(plain(name)) or (x.shape[1] == 1 and is_id):
            raise InputError(
                f"{path}: {name} looks like labels or identifiers. Name it in data.label, data.id "
                "or data.ignore, or in data.views if it is an input."
            )
    count = len(next(iter(views.values())))
    samples: Any = list(range(1, count + 1)) if ids is None else list(map(word, ids.tolist()))
    return Multiview(path.name, views, samples, labels, {})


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
    views = {name: views[name] for name in chosen_views(views, keys, None)}
    samples = list(range(1, len(images) + 1))
    return Multiview("views of handwritten digits", views, samples, digits.target, {})
