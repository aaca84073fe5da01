"""The user's own .npz: `x` and `y`, and optionally clients, groups, times and a test set."""

import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.readers import hashing
from fedlab.readers.dataset import Dataset, Indices, Samples
from fedlab.readers.layout import Field, SampleLayout
from fedlab.readers.tables.identifiers import names_a_person
from fedlab.support.errors import InputError, listing, suggest

Array = NDArray[Any]
MOST_BYTES = 16_000_000_000
_NAMES = ("x", "y", "client", "x_test", "y_test", "client_test")
_GROUPS = ("group", "group_id", "id", "record", "record_id", "session")
_SPELLING = re.compile(r"(?:train_)?(?P<test>test_)?(?P<stem>.*?)(?:_train|(?P<later>_test))?")


def load_npz(
    files: dict[str, Path], task: str, group: str | None = "none", time: str | None = None
) -> tuple[Dataset, list[str]]:
    """`files` are by client, or a single one under the name "". Also returns notes for the user.

    `group` and `time` name arrays. Without a `group`, an array such as patient_id is the group.
    """
    return load_named(files, task, lambda path: _read(path, True, group, time))


def load_named(
    files: dict[str, Path], task: str, read: Callable[[Path], tuple[dict[str, Array], list[str]]]
) -> tuple[Dataset, list[str]]:
    """`read` returns one client's arrays by their roles, and notes."""
    parts, notes = [], []
    for client, path in files.items():
        try:
            arrays, own_notes = read(path)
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


def field_of(array: Array) -> Field:
    """Describe an array's rows. Whole numbers count as int64, which is what losses take."""
    return Field(shape=array.shape[1:], dtype="float" if array.dtype.kind == "f" else "int64")


def read_inputs(path: Path) -> Array:
    """The array x alone, of a file that may have no labels."""
    try:
        if path.suffix.lower() == ".npy":
            return _inputs("x", read_arrays(path)["x"])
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


def _read(
    path: Path, labelled: bool, group: str | None = "none", time: str | None = None
) -> tuple[dict[str, Array], list[str]]:
    if not zipfile.is_zipfile(path):
        raise InputError(
            "this is not an .npz file, or it is cut short. Write one with "
            "numpy.savez(path, x=inputs, y=labels)."
        )
    with np.load(path, allow_pickle=False) as archive:
        if (size := sum(entry.file_size for entry in archive.zip.infolist())) > MOST_BYTES:
            raise InputError(f"it unpacks to {size:,} bytes, and may have {MOST_BYTES:,}.")
        stored, notes = by_role(archive.files, path.name, labelled, group, time)
        return {role: _read_array(archive, name) for role, name in stored.items()}, notes


def by_role(
    names: list[str], place: str, labelled: bool, group: str | None, time: str | None
) -> tuple[dict[str, str], list[str]]:
    """Return the name of the array that has each role, and notes on the unused ones."""
    found, notes = dict[str, str](), []
    for name, role in roles_of(names, group, time).items():
        if role not in (*_NAMES, "group", "group_test", "time"):
            notes.append(f"The array '{name}' in {place} is unused.{suggest(role, _NAMES)}")
        elif found.setdefault(role, name) != name:
            raise InputError(f"two arrays stand for {role}. Keep one.")
    if missing := [role for role in (_needed(found) if labelled else "x") if role not in found]:
        raise InputError(f"no array named {listing(missing)}; it holds {listing(names) or 'none'}.")
    return found, notes


def is_a_group(name: str) -> bool:
    """Return whether an array or a field of this name says whose sample each is."""
    singular = name.lower().removesuffix("s")
    return singular in _GROUPS or names_a_person(singular)


def roles_of(names: list[str], group: str | None, time: str | None) -> dict[str, str]:
    """Say what each array stands for, as x_test for an array named Test_X."""
    spelt = {name: _SPELLING.fullmatch(name.strip().lower()) for name in names}
    stems = {name: found["stem"] for name, found in spelt.items() if found}
    if group is None:
        group = next(filter(is_a_group, stems.values()), "none")
    roles = {"group": "unused", "time": "unused"}
    for role, stem in (("group", group), ("time", time)):
        if stem not in (None, "none"):
            if stem.lower() not in stems.values():
                raise InputError(f"no array named {stem} (data.{role}); it holds {listing(names)}.")
            roles[stem.lower()] = role
    tested = {name for name, found in spelt.items() if found and (found["test"] or found["later"])}
    if tested == set(names):  # a file of test samples
        tested = set()
    return {
        name: roles.get(stem, stem) + "_test" * (name in tested) for name, stem in stems.items()
    }


def _needed(arrays: dict[str, str]) -> list[str]:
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
    is_single = y.ndim < 2 or (y.ndim == 2 and 1 in y.shape)
    is_plain = is_single or (y.ndim == 2 and task != "regression" and _is_one_hot(y))
    # Any other target is kept as it is, for a task to interpret.
    is_raw = task != "classification" and not (is_plain and task in ("auto", "regression"))
    real_targets = is_raw or task == "regression" or (task == "auto" and has_fractions)
    values = partial(_raw_values, y.shape[1:]) if is_raw else _values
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
        Samples(
            *(x, y, owner),
            values=values(f"y{suffix}", arrays, len(x)) if real_targets else None,
            group=_groups(f"group{suffix}", arrays, len(x)),
            time=_times(f"time{suffix}", arrays, len(x)),
        )
        for suffix, x, y, owner in zip(suffixes, inputs, labels, [*owners, None, None])
    ]
    layout = SampleLayout(target=field_of(y)) if is_raw else None
    test = splits[1] if len(splits) > 1 else None
    return Dataset(splits[0], test, classes, clients or None, layout=layout)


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


def _raw_values(shape: tuple[int, ...], name: str, arrays: dict[str, Array], rows: int) -> Array:
    _inputs(name, values := arrays[name])
    if values.shape != (rows, *shape):
        raise InputError(f"{name} has shape {values.shape}, and should have {(rows, *shape)}.")
    return values


def _groups(name: str, arrays: dict[str, Array], rows: int) -> Array | None:
    if name not in arrays:
        return None
    return hashing.of_texts(str(each).casefold() for each in _column(name, arrays[name], rows))


def _times(name: str, arrays: dict[str, Array], rows: int) -> Array | None:
    if (times := arrays.get(name)) is None:
        return None
    if times.dtype.kind == "M":
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return _values(name, {name: times}, rows).astype(np.float64)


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
