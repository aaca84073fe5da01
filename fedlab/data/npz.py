"""The user's own .npz: `x` and `y`, and optionally `client`, `x_test`, `y_test`, `client_test`."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.data.dataset import Dataset, Indices, Samples
from fedlab.errors import InputError, listing, suggest

Array = NDArray[Any]
MOST_BYTES = 16_000_000_000
_NAMES = ("x", "y", "client", "x_test", "y_test", "client_test")
_OTHER_SPELLINGS = {
    **{f"{name}_train": name for name in ("x", "y", "client")},
    **{f"train_{name}": name for name in ("x", "y", "client")},
    **{f"test_{name}": f"{name}_test" for name in ("x", "y", "client")},
}


def load_npz(files: dict[str, Path], task: str) -> tuple[Dataset, list[str]]:
    """`files` are by client, or a single one under the name "". Also returns notes for the user."""
    parts, notes = [], []
    for client, path in files.items():
        try:
            arrays, own_notes = _read(path)
            notes += own_notes
            if len(files) == 1 and not client:
                return _assemble(arrays, task), notes
            own = _assemble(arrays, task)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if len(own.clients or ()) > 1:
            raise InputError(f"{path} is one client's file, and its array client names several.")
        for suffix, samples in (("", own.train), ("_test", own.test)):
            if samples is not None:
                labels = samples.values
                if labels is None:
                    labels = _column(f"y{suffix}", arrays[f"y{suffix}"], len(samples.y))
                name = int(client) if all(map(str.isdecimal, files)) else client
                arrays |= {f"x{suffix}": samples.x, f"y{suffix}": labels}
                arrays[f"client{suffix}"] = np.full(len(labels), name)
        parts.append(arrays)
    return _assemble(_joined(parts, list(files.values())), task), notes


def read_inputs(path: Path) -> Array:
    """The array x alone, of a file that may have no labels."""
    try:
        return _inputs("x", _read(path, labelled=False)[0]["x"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_arrays(path: Path) -> dict[str, Array]:
    """All arrays of an .npz by name, or that of an .npy under the name x."""
    try:
        found = np.load(path, allow_pickle=False)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is damaged, or holds no plain NumPy arrays.") from None
    if isinstance(found, np.ndarray):
        return {"x": found}
    with found:
        return {name: _read_array(found, name) for name in found.files}


def read_matrix(path: Path) -> NDArray[np.float64]:
    arrays = read_arrays(path)
    if len(arrays) != 1:
        raise InputError(f"{path} should hold one array, and has {listing(arrays) or 'none'}.")
    return as_matrix(str(path), *arrays.values())


def as_matrix(name: str, x: Array) -> NDArray[np.float64]:
    """Samples by variables. NaN stands for what is missing."""
    if x.dtype.kind not in "buif" or x.ndim not in (1, 2) or not x.size:
        raise InputError(f"{name} should be numbers in rows and columns, not {x.dtype} {x.shape}.")
    if np.isinf(x).any():
        raise InputError(f"{name}{np.argwhere(np.isinf(x))[0].tolist()} is infinite.")
    return x.reshape(len(x), -1).astype(np.float64, copy=False)


def _joined(parts: list[dict[str, Array]], paths: list[Path]) -> dict[str, Array]:
    def layout(arrays: dict[str, Array]) -> dict[str, object]:
        return {name: (a.shape[1:], a.dtype.kind == "U") for name, a in arrays.items()}

    for arrays, path in zip(parts, paths):
        if layout(arrays) != layout(parts[0]):
            raise InputError(
                f"{paths[0]} and {path} differ in their arrays, in a sample's shape, or in "
                "whether labels are text. Make them alike."
            )
    return {name: np.concatenate([arrays[name] for arrays in parts]) for name in parts[0]}


def check_classes(classes: list[str]) -> list[str]:
    """Returns a note if the labels are not the positions of the model's outputs."""
    if len(classes) < 2:
        raise InputError(f"Every label is {classes[0]}; at least two classes are needed.")
    spellings: dict[str, str] = {}
    for name in classes:
        if (first := spellings.setdefault(name.casefold(), name)) != name and len(name) > 1:
            raise InputError(f"The labels {first} and {name} differ only in letter case.")
    if classes == [str(index) for index in range(len(classes))]:
        return []
    return [f"The model's outputs stand for the labels {listing(classes)}, in this order."]


def _read(path: Path, labelled: bool = True) -> tuple[dict[str, Array], list[str]]:
    if not zipfile.is_zipfile(path):
        raise InputError(
            "this is not an .npz file, or it is cut short. Write one with "
            "numpy.savez(path, x=inputs, y=labels)."
        )
    arrays: dict[str, Array] = {}
    notes = []
    with np.load(path, allow_pickle=False) as archive:
        if (size := sum(entry.file_size for entry in archive.zip.infolist())) > MOST_BYTES:
            raise InputError(f"it unpacks to {size:,} bytes, and may have {MOST_BYTES:,}.")
        for stored in archive.files:
            name = stored.strip().lower()
            name = _OTHER_SPELLINGS.get(name, name)
            if name not in _NAMES:
                notes.append(
                    f"The array '{stored}' in {path.name} is unused.{suggest(name, _NAMES)}"
                )
            elif name in arrays:
                raise InputError(f"two arrays stand for {name}. Keep one.")
            else:
                arrays[name] = _read_array(archive, stored)
        if missing := [
            name for name in (_needed(arrays) if labelled else "x") if name not in arrays
        ]:
            raise InputError(
                f"no array named {listing(missing)}; it holds {listing(archive.files) or 'none'}."
            )
    return arrays, notes


def _needed(arrays: dict[str, Array]) -> list[str]:
    needed = ["x", "y"]
    if any(name.endswith("_test") for name in arrays):
        needed += ["x_test", "y_test"]
    return [*needed, "client"] if "client_test" in arrays else needed


def _read_array(archive: Any, name: str) -> Array:
    try:
        return np.asarray(archive[name])
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{name} holds Python objects, which only unpickling could read. Save it as "
                "numbers, or as text with .astype(str)."
            ) from None
        raise InputError(f"the array {name} is damaged ({error}).") from None


def _assemble(arrays: dict[str, Array], task: str) -> Dataset:
    y = arrays["y"]
    has_fractions = y.dtype.kind == "f" and bool((y[np.isfinite(y)] % 1).any())
    real_targets = task == "regression" or (task == "auto" and has_fractions)
    suffixes = ["", "_test"] if "x_test" in arrays else [""]
    inputs = [_inputs(f"x{suffix}", arrays[f"x{suffix}"]) for suffix in suffixes]
    if inputs[0].shape[1:] != inputs[-1].shape[1:]:
        raise InputError(
            f"a sample of x has shape {inputs[0].shape[1:]}, one of x_test {inputs[1].shape[1:]}."
        )

    def numbered(stem: str) -> tuple[list[str], list[Indices]]:
        columns = [
            _column(stem + suffix, arrays[stem + suffix], len(x))
            for suffix, x in zip(suffixes, inputs)
            if stem + suffix in arrays
        ]
        return _number(stem, columns) if columns else ([], [])

    clients, owners = numbered("client")
    if real_targets:
        classes, labels = [""], [np.zeros(len(x), np.int64) for x in inputs]
    else:
        classes, labels = numbered("y")
    splits = [
        Samples(x, y, owner, _values(f"y{suffix}", arrays, len(x)) if real_targets else None)
        for suffix, x, y, owner in zip(suffixes, inputs, labels, [*owners, None, None])
    ]
    return Dataset(splits[0], splits[1] if len(splits) > 1 else None, classes, clients or None)


def _inputs(name: str, x: Array) -> Array:
    if x.dtype.kind not in "buif":
        raise InputError(f"{name} should hold real numbers, not {x.dtype}.")
    if x.ndim == 0 or x.size == 0:
        raise InputError(f"{name} holds no samples: its shape is {x.shape}.")
    if x.dtype.kind == "f" and not np.isfinite([x.min(), x.max()]).all():
        place = np.argwhere(~np.isfinite(x))[0].tolist()
        raise InputError(f"{name}{place} is {x[tuple(place)]}. Fill in or drop missing values.")
    return x[:, None] if x.ndim == 1 else x


def _values(name: str, arrays: dict[str, Array], rows: int) -> Array:
    values = _inputs(name, arrays[name])
    if values.shape != (rows, 1):
        raise InputError(f"{name} should hold one number for each of {rows} samples.")
    return values[:, 0]


def _column(name: str, values: Array, rows: int) -> Array:
    """One whole number or text per row."""
    if values.ndim == 2 and 1 in values.shape:
        values = values.ravel()
    elif values.ndim == 2 and _is_one_hot(values):
        values = values.argmax(1)
    if values.shape != (rows,):
        raise InputError(
            f"{name} has shape {values.shape}; it should have one entry for each of {rows} samples."
        )
    if values.dtype.kind in "SU":
        text = np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
        text = np.strings.strip(text)
        if (missing := np.isin(text, ["", "nan"])).any():
            raise InputError(f"{name}[{missing.argmax()}] is missing.")
        return text
    if values.dtype.kind not in "buif":
        raise InputError(f"{name} should hold whole numbers or text, not {values.dtype}.")
    if (
        values.dtype.kind == "f"
        and (odd := ~np.isfinite(values) | (values != values.round())).any()
    ):
        raise InputError(
            f"{name}[{odd.argmax()}] is {values[odd.argmax()]}, which is neither a whole number "
            "nor text."
        )
    return values.astype(np.int64)


def _is_one_hot(values: Array) -> bool:
    numeric = values.dtype.kind in "buif"
    return bool(numeric and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all())


def _number(stem: str, columns: list[Array]) -> tuple[list[str], list[Indices]]:
    """The distinct values in sorted order, and each column as positions among them."""
    if len({column.dtype.kind for column in columns}) > 1:
        raise InputError(f"one of {stem} and {stem}_test holds text and the other numbers.")
    distinct = np.unique(np.concatenate(columns))
    return [str(value) for value in distinct], [np.searchsorted(distinct, c) for c in columns]
