"""`data=file`: finds out what a path holds, and hands it to the reader for that."""

import unicodedata
from dataclasses import replace
from pathlib import Path

from fedlab.config.schema import FileData
from fedlab.data import image_files, image_folders
from fedlab.data.dataset import Dataset
from fedlab.data.files import in_order, require_path, visible_files
from fedlab.data.npz import load_npz
from fedlab.data.tables import grids
from fedlab.data.tables.reading import load_tables
from fedlab.errors import InputError, listing

_TABLE_KEYS = ("label", "client", "ignore", "categorical", "decimal", "sheet")
_IMAGE_KEYS = ("image_size", "channels")


def kind_of(file: Path) -> str | None:
    kinds = {"npz": (".npz",), "table": grids.SUFFIXES, "image": image_files.SUFFIXES}
    return next((kind for kind, ends in kinds.items() if file.suffix.lower() in ends), None)


def load_own_files(path: Path, options: FileData, task: str) -> tuple[Dataset, list[str]]:
    require_path(path)
    found = visible_files(path) if path.is_dir() else [path]
    kinds = {kind_of(file) for file in found} - {None}
    if path.is_file() and not kinds:
        if path.suffix.lower() not in (".txt", ".dat", ".data", ""):
            raise InputError(f"{path} is not a CSV, TSV, Excel, Parquet or .npz file.")
        kind, files = "table", found
    elif kinds:
        kind = next(each for each in ("image", "table", "npz") if each in kinds)
        kind = "table" if options.label and "table" in kinds else kind
        files = [file for file in found if kind_of(file) == kind]
    else:
        raise InputError(f"{path} holds no tables, .npz files or images.")
    others = [file.name for file in set(found) - set(files)]

    if kind == "image":
        if task == "regression" or path.is_file():
            raise InputError(f"Images need a folder for each class, and {path} is not that.")
        dataset, notes = image_folders.load_image_folder(
            path, files, options.image_size, options.channels
        )
    else:
        named = by_client(files) if path.is_dir() else {"": path}
        dataset, notes = (
            load_tables(named, options, task) if kind == "table" else load_npz(named, task)
        )
    if task == "auto" and dataset.train.values is not None:
        notes.append("The labels have fractions, so this is regression. data.task settles it.")
    if others:
        notes.append(f"These files in {path.name} are unused: {listing(sorted(others))}.")
    idle = dict.fromkeys(_TABLE_KEYS * (kind != "table"), "it is for tables")
    idle |= dict.fromkeys(_IMAGE_KEYS * (kind != "image"), "it is for folders of images")
    if kind == "table" and options.pool > 1:
        raise InputError("data.pool is for images, and this is a table.")
    return replace(dataset, idle_keys={f"data.{key}": why for key, why in idle.items()}), notes


def by_client(files: list[Path]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for file in files:
        if (other := named.setdefault(unicodedata.normalize("NFC", file.stem), file)) != file:
            raise InputError(f"{other} and {file} would both be the client {file.stem}. Keep one.")
    if {"train", "test"} <= {name.lower() for name in named}:
        raise InputError(
            f"Each file in {files[0].parent} is a client, and train and test do not sound like "
            "clients. Name one file: data.test holds out a share of it."
        )
    return {name: named[name] for name in in_order(set(named))}
