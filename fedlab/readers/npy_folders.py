"""Folders of .npy files, whose inputs are read on demand.

A folder holds the arrays of an .npz as separate files: x.npy, y.npy and so on.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedlab.readers import npz
from fedlab.readers.dataset import Dataset, Indices, Reader, Samples
from fedlab.readers.files import in_order
from fedlab.readers.layout import SampleLayout
from fedlab.readers.npz import Array
from fedlab.readers.scanning import scanned
from fedlab.readers.targets import MOST_KEPT
from fedlab.support.errors import InputError


def mapped(path: Path) -> Array:
    """Return the file's array without reading it. Its pages leave memory when it is dropped."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OSError, EOFError):
        array = None
    if not isinstance(array, np.ndarray):
        raise InputError(f"{path} is damaged, or holds no plain NumPy array.")
    return array


def holds_named_arrays(files: list[Path]) -> bool:
    """Return whether the files are x.npy and the like, and not one file for each sample."""
    return "x" in npz.roles_of(list({file.stem for file in files}), "none", None).values()


def _numbers(path: Path) -> Array:
    if (array := mapped(path)).dtype.kind not in "buif" or not array.size:
        raise InputError(f"{path} should hold real numbers, not {array.dtype} {array.shape}.")
    return array


class SampleFiles(Reader):
    """One sample in each file."""

    def __init__(self, files: list[Path]) -> None:
        self._files, self.shape = files, _numbers(files[0]).shape or (1,)

    def read(self, items: Indices, seed: int) -> tuple[Array, None]:
        x = [np.array(_numbers(self._files[item]), ndmin=1) for item in items]
        for item, sample in zip(items, x):
            if sample.shape != self.shape:
                raise InputError(
                    f"{self.place(item)} has shape {sample.shape}, and {self.place(0)} has "
                    f"{self.shape}. They must be the same."
                )
        return np.stack(x), None

    def place(self, item: int) -> str:
        return str(self._files[item])


class _Rows(Reader):
    """The rows of several files, one after another, and those of their large targets."""

    def __init__(self) -> None:
        self.inputs, self.starts = list[Path](), [0]
        self.targets: dict[Path, Path] = {}

    def add(self, path: Path) -> Array:
        """Return the numbers of the file's rows, which stand in for them."""
        x = _numbers(path)
        if self.inputs and (x.shape[1:] or (1,)) != self.shape:
            raise InputError(f"the samples of {path.name} and {self.inputs[0]} differ in shape.")
        self.shape = x.shape[1:] or (1,)
        self.inputs.append(path)
        self.starts.append(self.starts[-1] + len(np.atleast_1d(x)))
        return np.arange(*self.starts[-2:])

    def read(self, items: Indices, seed: int) -> tuple[Array, Array | None]:
        x = self._rows(self.inputs, items).reshape(len(items), *self.shape)
        if not self.targets:
            return x, None
        return x, self._rows([self.targets[path] for path in self.inputs], items)

    def _rows(self, paths: list[Path], items: Indices) -> Array:
        files, rows = np.searchsorted(self.starts, items, "right") - 1, dict[int, Array]()
        for file in np.unique(files):
            places = np.flatnonzero(files == file)
            rows |= zip(places, mapped(paths[file])[items[places] - self.starts[file]])
        return np.stack([rows[place] for place in range(len(items))])

    def place(self, item: int) -> str:
        file = np.searchsorted(self.starts, item, "right") - 1
        return f"{self.inputs[file]}, row {item - self.starts[file]}"


def load_npy(
    root: Path, files: list[Path], task: str, group: str | None, time: str | None, ignored: int
) -> tuple[Dataset, list[str]]:
    """The files lie in `root`, or in a folder for each client."""
    parents = {file.parent for file in files}
    if parents != {root} and any(parent.parent != root for parent in parents):
        raise InputError(f"x.npy and y.npy should lie in {root}, or in its clients' folders.")
    names = in_order({parent.name for parent in parents})
    if {"train", "test"} <= {name.lower() for name in names}:
        raise InputError(
            f"Each folder in {root} is a client, and train and test do not sound like clients. "
            "Name the one with data.path, and the other with data.test_file."
        )
    reader, large = _Rows(), list[Any]()

    def read(folder: Path) -> tuple[dict[str, Array], list[str]]:
        own = {file.stem: file for file in files if file.parent == folder}
        paths, notes = npz.by_role(list(own), folder.name, True, group, time)
        arrays = {}
        for role, path in ((role, own[stem]) for role, stem in sorted(paths.items())):
            array = mapped(path)
            if role in ("x", "x_test"):
                arrays[role] = reader.add(path)
            elif role in ("y", "y_test") and array[:1].size > MOST_KEPT:
                reader.targets[own[paths[role.replace("y", "x")]]] = path
                large.append(npz.field_of(_numbers(path)))
                arrays[role] = np.zeros(len(array))
            else:
                arrays[role] = np.array(array)
        return arrays, notes

    folders = {"": root} if parents == {root} else {name: root / name for name in names}
    first = next(iter(folders.values()))
    roles = npz.roles_of([file.stem for file in files if file.parent == first], "none", None)
    is_large = any(
        role == "y" and mapped(first / f"{stem}.npy")[:1].size > MOST_KEPT
        for stem, role in roles.items()
    )
    dataset, notes = npz.load_named(folders, "regression" if is_large else task, read)
    if large and (len(large) < len(reader.inputs) or len(set(large)) > 1):
        raise InputError(f"The targets in {root} differ in their shape or type.")

    def lazy(samples: Samples) -> Samples:
        return scanned(replace(samples, reader=reader, item=samples.x[:, 0]), ignored)

    layout = SampleLayout(target=large[0]) if large else dataset.layout
    test = dataset.test and lazy(dataset.test)
    return replace(dataset, train=lazy(dataset.train), test=test, layout=layout), notes
