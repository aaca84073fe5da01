"""Flower Datasets' partitioners and data sets, which come with an extra."""

import inspect
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from fedlab.data.keys import ImageKeys
from fedlab.readers.dataset import Dataset, Indices, Samples
from fedlab.readers.files import numbered
from fedlab.readers.image_folders import read_images
from fedlab.support import extras
from fedlab.support.calls import parse_call
from fedlab.support.errors import InputError, describe, listing, suggest

_OF_SAVE_TO_DISK = ("dataset_dict.json", "state.json")  # which load_dataset would take for data


def _library(name: str) -> Any:
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # or it reports even a local folder
    return extras.optional(name)


def partition(text: str, targets: np.ndarray, clients: int, seed: int) -> Indices:
    """Each sample's owner, or -1. The partitioner sees the column "label" and nothing else."""
    name, arguments = parse_call("partition.partitioner", text)
    module = _library("flwr_datasets.partitioner")
    known = [each for each in module.__all__ if not each.startswith(("Vertical", "Partitioner"))]
    if name not in known:
        raise InputError(
            f"There is no partitioner {name}. These can be used: {listing(known, 30)}."
        )
    ours = {"num_partitions": clients, "partition_by": "label", "seed": seed % 2**32}
    takes = inspect.signature(getattr(module, name)).parameters
    owners = np.full(len(targets), -1)
    # Shuffled first, as FederatedDataset does: several partitioners only cut the rows in order.
    rows = np.random.default_rng(seed).permutation(len(targets))
    try:
        partitioner = getattr(module, name)(
            **{k: v for k, v in ours.items() if k in takes} | arguments
        )
        partitioner.dataset = _library("datasets").Dataset.from_dict(
            {"label": targets[rows], "row": rows}
        )
        for client in range(count := partitioner.num_partitions):
            owners[list(partitioner.load_partition(client)["row"])] = client
    except Exception as error:
        raise InputError(f"partition.partitioner={text} raised {describe(error)}") from error
    if count != clients:
        raise InputError(f"{name} makes {count} partitions. Set clients={count}.")
    return owners


class FlowerData(ImageKeys):
    libraries = ("flwr-datasets", "datasets")

    dataset: str
    subset: str | None
    input: str | None
    label: str
    client: str | None

    def read(self) -> Dataset:
        return load(self)


def load(options: FlowerData) -> Dataset:
    datasets = _library("datasets")
    try:
        if any(Path(options.dataset, name).is_file() for name in _OF_SAVE_TO_DISK):
            saved = datasets.load_from_disk(options.dataset)
            splits = saved if isinstance(saved, dict) else {"train": saved}
        else:
            splits = datasets.load_dataset(options.dataset, options.subset)
    except Exception as error:
        raise InputError(
            f"Cannot load data.dataset={options.dataset}: {describe(error)}"
        ) from error
    if "train" not in splits:
        raise InputError(f"{options.dataset} has no split named train, but {listing(splits)}.")
    features = splits["train"].features
    images = [name for name, kind in features.items() if isinstance(kind, datasets.Image)]
    column = options.input or next(iter(images), "")
    for key, name in (("input", column), ("label", options.label), ("client", options.client)):
        if name is not None and name not in features:
            raise InputError(
                f"data.{key} should be a column of {options.dataset}: {listing(features, 30)}."
                f"{suggest(name, features)}"
            )
    parts = [splits[name] for name in ("train", "test") if name in splits]
    if isinstance(features[options.label], datasets.ClassLabel):  # -1 is a withheld label
        parts = [part for part in parts if min(part[options.label]) >= 0] or parts
    whole = datasets.concatenate_datasets(parts)
    if column in images:
        stored = whole.cast_column(column, datasets.Image(decode=False))[column]
        files = [io.BytesIO(each["bytes"]) if each["bytes"] else each["path"] for each in stored]
        side = options.image_size
        x = read_images(files, (side, side) if side else None, options.channels)
    else:
        x = np.asarray(whole.with_format("numpy")[:][column])
        if x.dtype.kind not in "buif" or not np.isfinite(x).all():
            raise InputError(
                f"data.input={column} should hold images, or finite numbers of one shape."
            )
        x = x[:, None] if x.ndim == 1 else x
    classes, y = _numbered(whole, options.label)
    clients, owners = _numbered(whole, options.client) if options.client else (None, None)
    train, test = (
        Samples(x[rows], y[rows], None if owners is None else owners[rows])
        for rows in (slice(len(parts[0])), slice(len(parts[0]), None))
    )
    return Dataset(
        train,
        test if len(parts) > 1 else None,
        classes,
        clients,
        255.0 if column in images else 1.0,
    )


def _numbered(rows: Any, column: str) -> tuple[list[str], Indices]:
    values, places = numbered([str(value) for value in rows[column]])
    names = getattr(rows.features[column], "names", None)
    return [names[int(value)] if names else value for value in values], places
