"""From a data set of arrays to each client's training, validation and test samples."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from fedlab.config import schema
from fedlab.data import flower_datasets, partition
from fedlab.data.dataset import Dataset, Indices, OwnData, Samples
from fedlab.data.federated import FederatedData, Shards, count_classes
from fedlab.data.npz import check_classes
from fedlab.data.own_files import load_own_files
from fedlab.data.preprocessing import Profile
from fedlab.data.public import load_digits, load_public
from fedlab.errors import InputError, listing
from fedlab.images import channels_last
from fedlab.randomness import Stream

DEFAULT_CLIENTS = 10


@dataclass(frozen=True)
class _Selection:
    """Rows of a source and who owns each; the inputs are copied once, at the end."""

    source: Samples
    rows: Indices
    owners: Indices | None

    @classmethod
    def whole(cls, source: Samples, natural: bool) -> "_Selection":
        return cls(source, np.arange(len(source.y)), source.client if natural else None)

    @property
    def inputs(self) -> NDArray[Any]:
        return self.source.x[self.rows]

    @property
    def labels(self) -> Indices:
        return self.source.y[self.rows]

    def __getitem__(self, keep: NDArray[np.bool_]) -> "_Selection":
        owners = None if self.owners is None else self.owners[keep]
        return _Selection(self.source, self.rows[keep], owners)

    def at_most(self, count: int | None, rng: Generator) -> "_Selection":
        return self if count is None else self[rng.permutation(len(self.rows)) < count]


def load_arrays(
    config: schema.Config, own: OwnData | None = None, *, real_targets: bool = False
) -> FederatedData:
    """With `real_targets`, a file's `y` is kept as numbers and not read as classes."""
    assert isinstance(config.data, schema.Data)
    dataset, notes = _read(config.data, own, real_targets)
    is_regression = dataset.train.values is not None
    if not (own or is_regression) and isinstance(config.data, schema.ImageKeys):
        notes += check_classes(dataset.classes)
    if is_regression and config.partition.name in ("dirichlet", "classes"):
        raise InputError(
            f"partition={config.partition.name} needs classes. Try quantity or features."
        )
    kind, names = _choose_clients(config, dataset, notes)
    natural = kind == "natural"

    def rng(purpose: str) -> Generator:
        return Stream.of(config.partition_seed).child("data", purpose).generator()

    def lots(purpose: str, owners: Indices) -> NDArray[Any]:
        if not natural:
            return rng(purpose).random(len(owners))
        # By client and place among its rows, so that a client that is alone draws the same.
        places = (owners << 32) + partition.ranks(owners, np.arange(len(owners)))
        return Stream.of(config.partition_seed, clients=places).child("data", purpose).keys

    train = _Selection.whole(dataset.train, natural)
    if dataset.test is not None:
        test = _Selection.whole(dataset.test, natural)
    else:
        assert isinstance(config.data, schema.DigitsData)
        strata = train.labels if train.owners is None else train.owners
        held = partition.hold_out(strata, config.data.test, lots("test", strata))
        train, test = train[~held], train[held]
    train = train.at_most(config.data.max_train, rng("max_train"))
    test = test.at_most(config.data.max_test, rng("max_test"))

    owners = train.owners
    if owners is None:
        _refuse_more_clients_than_samples(len(names), len(train.rows), "training ")
        if isinstance(config.partition, schema.FeaturePartition):
            both, strength = (
                [(s.inputs, s.labels) for s in (train, test)],
                config.partition.strength,
            )
            owners, test_owners = partition.by_features(
                both, len(names), strength, rng("partition")
            )
            test = replace(test, owners=test_owners)
        else:
            owners = _partition(config.partition, train, len(names), rng("partition"), notes)
        if len(unheld := np.setdiff1d(train.labels, train.labels[owners >= 0])):
            notes.append(
                f"No client holds the classes {listing(dataset.classes[k] for k in unheld)}: "
                "they are left out of training and of every score."
            )
            test = test[~np.isin(test.labels, unheld)]
        train, owners = replace(train, owners=owners)[owners >= 0], owners[owners >= 0]
    if test.owners is None:
        counts = count_classes(train.labels, owners, len(dataset.classes), len(names))
        test = replace(test, owners=partition.following(test.labels, counts, rng("test owners")))

    splits = {"train": train, "test": test}
    if config.data.validation:
        held = partition.hold_out(owners, config.data.validation, lots("validation", owners))
        splits |= {"train": train[~held], "val": train[held]}
    for name, key in (("test", "data.test"), ("val", "data.validation")):
        if name in splits and not len(splits[name].rows) and not own:
            raise InputError(f"The clients are too small to hold out a single sample. Raise {key}.")
    shards = {name: _gather(split, len(names), dataset, config) for name, split in splits.items()}
    if not own:
        notes += untested_note(names, shards["test"].sizes)
    if len(unseen := np.setdiff1d(test.labels, splits["train"].labels)) and not own:
        named = listing(dataset.classes[k] for k in unseen)
        notes.append(f"These classes have test samples but no training samples: {named}.")
    idle = {} if dataset.test is None else {"data.test": "the data has its own test set"}
    classes, idle = [] if is_regression else dataset.classes, idle | dataset.idle_keys
    data = FederatedData(shards, classes, names, kind, notes, idle, from_images=dataset.scale != 1)
    if dataset.columns is None:
        return data
    x, y = shards["train"].x.cpu().numpy(), shards["train"].y.cpu().numpy()
    profile = Profile.of(dataset.columns, x, y if is_regression and not real_targets else None)
    data = replace(data, profile=profile, raw_columns=dataset.columns)
    if own:  # the server has yet to add up all nodes' profiles
        return data
    notes += profile.notes()
    return data.preprocessed(profile, config.dtype)


def untested_note(clients: list[str], test_sizes: Indices) -> list[str]:
    if untested := [name for name, size in zip(clients, test_sizes) if not size]:
        return [f"These clients have no test samples, and no score: {listing(untested)}."]
    return []


def _as_one_client(dataset: Dataset, own: OwnData) -> Dataset:
    if len(dataset.clients or ()) > 1:
        raise InputError(
            f"{own.path} holds the clients {listing(dataset.clients or ())}. A node's file should "
            "hold its own rows alone."
        )

    def owned(samples: Samples) -> Samples:
        return replace(samples, client=np.full(len(samples.y), own.client))

    train, test = owned(dataset.train), dataset.test and owned(dataset.test)
    return replace(dataset, train=train, test=test, clients=[str(c) for c in range(own.clients)])


def _read(data: schema.Data, own: OwnData | None, real_targets: bool) -> tuple[Dataset, list[str]]:
    if isinstance(data, schema.FileData):
        if real_targets and data.task == "classification":
            raise InputError("This method predicts numbers. Leave out data.task.")
        path = own.path if own else Path(str(data.path))
        dataset, notes = load_own_files(path, data, "regression" if real_targets else data.task)
        return _as_one_client(dataset, own) if own else dataset, notes
    if isinstance(data, schema.FlowerData):
        return flower_datasets.load(data), []
    if isinstance(data, schema.PublicData):
        return load_public(data.name, data.path), []
    return load_digits(), []


def _choose_clients(
    config: schema.Config, dataset: Dataset, notes: list[str]
) -> tuple[str, list[str]]:
    """The kind of partition, and the clients' names."""
    kind = config.partition.name
    if kind == "auto":
        kind = "natural" if dataset.clients else "iid"
    if kind == "natural":
        if not dataset.clients:
            raise InputError(
                "partition=natural needs data that names its clients; see data.client."
            )
        if config.clients not in (None, len(dataset.clients)):
            raise InputError(
                f"clients={config.clients}, but the data names {len(dataset.clients)} clients. "
                "Leave clients out, or split the data anew with partition=iid."
            )
        return kind, dataset.clients
    if dataset.clients:
        notes.append(f"The data names its clients, but partition={kind} splits it anew.")
    count = config.clients or DEFAULT_CLIENTS
    _refuse_more_clients_than_samples(count, len(dataset.train.y), "")
    return kind, [str(client) for client in range(count)]


def _refuse_more_clients_than_samples(clients: int, samples: int, which: str) -> None:
    if clients > samples:
        raise InputError(f"clients={clients} is more than the {samples} {which}samples. Lower it.")


def _partition(
    options: schema.Partition, train: _Selection, clients: int, rng: Generator, notes: list[str]
) -> Indices:
    labels, values = train.labels, train.source.values
    if isinstance(options, schema.QuantityPartition):
        return partition.by_quantity(len(labels), clients, options.alpha, options.min_size, rng)
    if isinstance(options, schema.FlowerPartition):
        targets, seed = labels if values is None else values[train.rows], int(rng.integers(2**32))
        owners = flower_datasets.partition(options.partitioner, targets, clients, seed)
        if unused := int((owners < 0).sum()):
            notes.append(f"The partitioner gives {unused} training samples to no client.")
        return owners
    if isinstance(options, schema.ClassesPartition):
        return partition.by_classes(labels, clients, options.per_client, rng)
    if isinstance(options, schema.DirichletPartition):
        owners, moved = partition.dirichlet(labels, clients, options.alpha, options.min_size, rng)
        if moved:
            notes.append(
                f"{moved} of {len(labels)} samples were moved after the Dirichlet draw, to give "
                f"every client at least {options.min_size}."
            )
        return owners
    return partition.iid(len(labels), clients, rng)


def _gather(split: _Selection, clients: int, dataset: Dataset, config: schema.Config) -> Shards:
    assert split.owners is not None
    assert isinstance(config.data, schema.Data)
    rows = split.rows[np.argsort(split.owners, kind="stable")]
    dtype = "float64" if dataset.columns else config.dtype  # a table is standardised first
    # Samples that are in order already, and need no scaling, are not held twice.
    as_they_are = dataset.scale == 1 and np.array_equal(rows, np.arange(len(split.source.x)))
    with np.errstate(over="ignore"):
        chosen = split.source.x[slice(None) if as_they_are else rows]
        inputs = np.require(chosen, dtype, ["C", "W"])
    if split.source.x.dtype.itemsize > inputs.dtype.itemsize and not np.isfinite(inputs).all():
        raise InputError("The data holds numbers too large for float32. Set dtype=float64.")
    x = pool(torch.from_numpy(inputs).div_(dataset.scale), config.data.pool)
    y = torch.from_numpy(split.source.y[rows])
    if split.source.values is not None:
        y = torch.from_numpy(split.source.values[rows].astype(dtype))
    sizes = np.bincount(split.owners, minlength=clients)
    return Shards(x.to(config.device), y.to(config.device), sizes)


def pool(x: torch.Tensor, size: int) -> torch.Tensor:
    if size == 1:
        return x
    if channels_last(x.shape[1:]):
        return pool(x.movedim(-1, 1), size).movedim(1, -1).contiguous()
    if x.ndim not in (3, 4) or x.shape[-1] % size or x.shape[-2] % size:
        raise InputError(
            f"data.pool={size} needs images whose sides it divides; a sample has shape "
            f"{tuple(x.shape[1:])}."
        )
    return torch.nn.functional.avg_pool2d(x, size)
