"""`data=file`: finds out what a path holds, and hands it to the reader for that."""

import unicodedata
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fedlab.data.keys import FileData
from fedlab.data.public_schema import PublicSchema
from fedlab.data.tables.reading import load_tables
from fedlab.data.tables.texts import load_texts
from fedlab.readers import image_files
from fedlab.readers.dataset import Dataset, Samples
from fedlab.readers.files import in_order, require_path, visible_files
from fedlab.readers.image_folders import Images, load_image_folder
from fedlab.readers.npy_folders import SampleFiles, holds_named_arrays, load_npy
from fedlab.readers.npz import load_npz
from fedlab.readers.tables import table
from fedlab.readers.tables.table import format_of, unpacked
from fedlab.support.errors import InputError, listing

_TABLE_KEYS = (
    *("label", "client", "ignore", "categorical", "decimal", "sheet"),
    *("encoding", "columns", "missing_codes", "keep"),
)
_IMAGE_KEYS = ("image_size", "channels")
_KINDS = {
    "image": image_files.SUFFIXES,
    "table": (*table.TEXT, *table.WORKBOOKS, table.PARQUET),
    "npz": (".npz",),
    "npy": (".npy",),
    "maybe a table": (*table.JSON, *table.UNSURE),
}
_DOCUMENTS = ("readme", "license", "licence", "index", "origin", "notes")


def kind_of(file: Path) -> str | None:
    ending = file.suffix.lower()
    ending = format_of(file) if ending in table.COMPRESSED and unpacked(file).suffix else ending
    return next((kind for kind, endings in _KINDS.items() if ending in endings), None)


def find_files(path: Path, has_label: bool, protocol: int = 2) -> tuple[str, list[Path]]:
    """Return what the path holds, such as "table" or "image", and the files of that kind."""
    require_path(path)
    if path.is_file():
        if not (kind := kind_of(path) or (format_of(path) == "" and "table")):
            raise InputError(f"{path} is not a CSV, TSV, Excel, Parquet, JSON or .npz file.")
        if kind == "npy":
            raise InputError(f"{path} is one array. Name the folder that holds x.npy and y.npy.")
        return kind.removeprefix("maybe a "), [path]
    found = {file: kind_of(file) for file in visible_files(path)}
    unsure = [file for file, kind in found.items() if kind == "maybe a table" and protocol > 1]
    sure = {unpacked(file).stem for file, kind in found.items() if kind == "table"}
    unsure = [f for f in unsure if f.stem not in sure and f.stem.lower() not in _DOCUMENTS]
    kinds = [kind for kind in ("image", "table", "npz") if kind in found.values()]
    kinds += ["npy"] * ("npy" in found.values() and not (has_label and unsure))
    if not kinds and not unsure:
        raise InputError(f"{path} holds no tables, .npz or .npy files, or images.")
    kind = "table" if not kinds or (has_label and "table" in kinds) else kinds[0]
    return kind, [f for f in found if found[f] == kind or (kind == "table" and f in unsure)]


def load_own_files(
    path: Path,
    test_path: Path | None,
    options: FileData,
    task: str,
    public: PublicSchema | None,
    protocol: int,
    model_side: Callable[[], int | None],
) -> tuple[Dataset, list[str]]:
    kind, files = find_files(path, bool(options.label) or options.is_text, protocol)
    if options.is_text and kind != "table":
        raise InputError(f"data.text and data.prompt name columns, and {path} is no table.")
    test_kind, test_files = find_files(test_path, kind == "table") if test_path else (kind, [])
    if test_kind != kind:
        raise InputError(f"data.test_file should hold the same kind of data as {path}.")
    taken = {file.resolve() for file in test_files}
    if not (files := [file for file in files if file.resolve() not in taken]):
        raise InputError(f"data.test_file names all of {path}, so nothing is left to train on.")

    def named(root: Path | None, own: list[Path]) -> dict[str, Path]:
        is_one = len(own) == 1 and root is not None and (root.is_file() or bool(test_files))
        return {"": own[0]} if is_one else by_client(own)

    def load(
        root: Path, own: list[Path], task: str, trained: Samples | None = None
    ) -> tuple[Dataset, list[str]]:
        group, time = options.group if protocol > 1 else "none", None if trained else options.time
        if kind == "npz":
            return load_npz(named(root, own), task, group, time)
        if kind == "npy" and holds_named_arrays(own):
            return load_npy(root, own, task, group, time, options.ignored)
        if task not in ("auto", "classification") or root.is_file():
            raise InputError(
                f"Images need a folder for each class, and {root} is not that. For other targets, "
                "such as masks, write a Dataset or save the arrays x.npy and y.npy."
            )
        if options.time:
            raise InputError("data.time is for tables and arrays. Put the latest images in test/.")
        if kind == "npy":
            return load_image_folder(root, own, SampleFiles, group, True)
        size = (options.image_size, options.image_size) if options.image_size else None
        if trained and not size and model_side():  # which resizes them all in the end
            size = trained.shape[1], trained.shape[2]
        channels = trained.shape[0] if trained else options.channels
        # A run of release 0.1.0 knows its data by the checksum of all pixels.
        on_demand = bool(trained.reader) if trained else None if protocol > 1 else False
        images = partial(Images, size=size, channels=channels, usual_side=model_side)
        return load_image_folder(root, own, images, group, on_demand)

    if kind == "table":
        if options.pool > 1:
            raise InputError("data.pool is for images, and this is a table.")
        parts = named(path, files), named(test_path, test_files)
        if options.is_text:
            dataset, notes = load_texts(*parts, options, task)
        else:
            dataset, notes = load_tables(*parts, options, task, public, protocol)
    else:
        dataset, notes = load(path, files, task)
        if test_path:
            as_trained = "classification" if dataset.train.values is None else "regression"
            as_trained = "custom" if dataset.layout else as_trained  # which keeps them as they are
            test, more = load(test_path, test_files, as_trained, dataset.train)
            dataset, notes = _with_test(dataset, test, test_path), notes + more
    if task == "auto" and dataset.train.values is not None and not dataset.layout:
        notes.append("The labels have fractions, so this is regression. data.task settles it.")
    if path.is_dir() and (others := set(visible_files(path)) - {*files, *test_files}):
        notes.append(
            f"These files in {path.name} are unused: {listing(sorted(f.name for f in others))}."
        )
    idle = dict.fromkeys(_TABLE_KEYS * (kind != "table"), "it is for tables")
    if options.is_text:
        idle |= dict.fromkeys(("categorical", "keep"), "only the texts are inputs")
    idle |= dict.fromkeys(_IMAGE_KEYS * (kind != "image"), "it is for folders of images")
    return replace(dataset, idle_keys={f"data.{key}": why for key, why in idle.items()}), notes


def _with_test(dataset: Dataset, other: Dataset, path: Path) -> Dataset:
    if dataset.test or other.test:
        raise InputError("The data has a test set already. Leave out data.test_file.")
    if other.layout != dataset.layout:
        raise InputError(f"The targets of {path} have another shape or type than in training.")
    if (shape := other.train.shape) != dataset.train.shape:
        raise InputError(f"A sample of {path} has shape {shape}, and not {dataset.train.shape}.")
    classes = in_order({*dataset.classes, *other.classes})
    clients = dataset.clients and in_order({*dataset.clients, *(other.clients or ())})

    def renumbered(part: Dataset) -> Samples:
        y, owners = np.array([classes.index(name) for name in part.classes]), None
        if clients and part.clients:
            places = {name: place for place, name in enumerate(clients)}
            owners = np.array([places[name] for name in part.clients])[part.train.client]
        return replace(part.train, y=y[part.train.y], client=owners)

    return replace(
        dataset, train=renumbered(dataset), test=renumbered(other), classes=classes, clients=clients
    )


def by_client(files: list[Path]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for file in files:
        name = unicodedata.normalize("NFC", unpacked(file).stem)
        if (other := named.setdefault(name, file)) != file:
            raise InputError(f"{other} and {file} would both be the client {name}. Keep one.")
    if {"train", "test"} <= {name.lower() for name in named}:
        raise InputError(
            f"Each file in {files[0].parent} is a client, and train and test do not sound like "
            "clients. Name the one with data.path, and the other with data.test_file."
        )
    return {name: named[name] for name in in_order(set(named))}
