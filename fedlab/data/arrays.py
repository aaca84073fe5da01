"""From a data set of arrays to each client's training, validation and test samples."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from fedlab.config.schema import Config
from fedlab.core.randomness import Stream
from fedlab.data import dealing
from fedlab.data.federated import FederatedData, Shards, count_classes
from fedlab.data.keys import ImageKeys, SampleData
from fedlab.data.lazy import LazyShards
from fedlab.data.partitions import Deal, Iid, Selection
from fedlab.data.preprocessing import Profile, require_room
from fedlab.data.splitting import private
from fedlab.data.splitting.samples import Splitter
from fedlab.readers import hashing
from fedlab.readers.dataset import Dataset, Hashes, Indices, OwnData
from fedlab.readers.labels import check_classes, refuse_lookalikes
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import InputError, listing
from fedlab.support.images import channels_last

DEFAULT_CLIENTS = 10
_ORDINARY_TABLE = 20  # rows
Pose = Callable[[Config, Dataset], Dataset]


def load_arrays(
    config: Config,
    own: OwnData | None = None,
    *,
    real_targets: bool = False,
    pose: Pose | None = None,
) -> FederatedData:
    """With `real_targets`, a file's `y` is kept as numbers and not read as classes.

    `pose` has a task interpret targets that are more than a column of labels.
    """
    assert isinstance(config.data, SampleData)
    assert isinstance(config.partition, Iid)
    dataset, public, notes = config.data.load(config, own, real_targets)
    if dataset.layout or dataset.texts:
        if pose is None:
            raise InputError(f"method={config.method.name} cannot learn from such targets.")
        dataset = pose(config, dataset)
    notes += dataset.notes + _check_dataset(config, dataset, own)
    is_regression = not dataset.has_classes
    is_users = config.data.may_have_copies
    if is_regression and config.partition.needs_classes:
        raise InputError(
            f"partition={config.partition.name} needs classes. Try quantity or features."
        )
    kind, names = _choose_clients(config, dataset, notes)
    natural = kind == "natural"

    def rng(purpose: str) -> Generator:
        return Stream.of(config.partition_seed).child("data", purpose).generator()

    finds_groups = ((own and own.group) or getattr(config.data, "group", None)) != "none"
    rules = (config.partition_seed, notes, config.protocol, is_users, natural, finds_groups)
    splitter, is_dealt = Splitter(dataset, *rules, own is not None), natural
    if private.splits_privately(config, natural, own):
        dataset, is_dealt = private.with_stated_groups(config, dataset, own), True
        splitter = private.PrivateSplitter(
            *(dataset, *rules, own is not None, config.protects_records, config.has_noisy_scores)
        )
        if not natural:
            dataset = splitter.dealt(config.partition, len(names), rng("partition"))
    if config.protects_records and natural:
        private.require_one_client_each(dataset)
    rows = splitter.train_and_test(None if dataset.test else getattr(config.data, "test"))  # noqa: B009
    train = Selection.of(dataset.train, rows[0], is_dealt)
    test = Selection.of(dataset.test or dataset.train, rows[1], is_dealt)
    train = train.at_most(config.data.max_train, rng("max_train"))
    test = test.at_most(config.data.max_test, rng("max_test"))

    owners = train.owners
    if owners is None:
        _refuse_more_clients_than_samples(len(names), len(train.rows), "training ")
        deal = Deal(train, test, len(names), rng("partition"), config.protocol, notes)
        owners, test_owners = config.partition.owners_with_test(deal)
        if config.protects_records and (groups := dataset.train.group) is not None:
            owners = _with_their_groups(owners, groups[train.rows])
        test = test if test_owners is None else replace(test, owners=test_owners)
        unheld = np.setdiff1d(train.labels, train.labels[owners >= 0])
        if len(unheld) and config.protocol == 1:
            notes.append(
                f"No client holds the classes {listing(dataset.classes[k] for k in unheld)}: "
                "they are left out of training and of every score."
            )
            test = test[~np.isin(test.labels, unheld)]
        train, owners = replace(train, owners=owners)[owners >= 0], owners[owners >= 0]
    if test.owners is None:
        counts = count_classes(train.labels, owners, len(dataset.classes), len(names))
        test = replace(test, owners=dealing.following(test.labels, counts, rng("test owners")))

    splits = {"train": train, "test": test}
    if config.data.validation:
        parts = splitter.train_and_validation(train.rows, owners, config.data.validation)
        splits |= {name: train[np.isin(train.rows, p)] for name, p in zip(("train", "val"), parts)}
    if len(unseen := unseen_clients(config, len(names))):
        for name in splits.keys() - {"test"}:
            splits[name] = splits[name][~np.isin(np.asarray(splits[name].owners), unseen)]
    for name, key in (("test", "data.test"), ("val", "data.validation")):
        if name in splits and not len(splits[name].rows) and not own:
            raise InputError(f"The clients are too small to hold out a single sample. Raise {key}.")
    shards = {name: _gather(split, len(names), dataset, config) for name, split in splits.items()}
    if not own:
        notes += untested_note(names, shards["test"].sizes)
    if len(untrained := np.setdiff1d(test.labels, splits["train"].labels)) and not own:
        named = listing(dataset.classes[k] for k in untrained)
        notes.append(f"These classes have test samples but no training samples: {named}.")
    if len(untested := np.setdiff1d(splits["train"].labels, test.labels)) and not own:
        named = listing(dataset.classes[k] for k in untested)
        notes.append(
            f"No score says anything of these classes, which have no test sample: {named}."
        )
    idle = {} if dataset.test is None else {"data.test": "the data has its own test set"}
    classes, idle = [] if is_regression else dataset.classes, idle | dataset.idle_keys
    data = FederatedData(shards, classes, names, kind, notes, idle, from_images=dataset.scale != 1)
    data = replace(
        data,
        test_set=test.digest,
        group_size=splitter.group_size(test.rows),
        regrouped=splitter.regrouped,
        is_public=bool(public or (dataset.layout and dataset.columns is None)),
        layout=dataset.layout,
        groups={n: _group_numbers(s) for n, s in splits.items() if s.source.group is not None},
        checksum=dataset.checksum() if hasattr(config.data, "factory") else "",
        read_hashes={} if own else {name: _read_hashes(s, dataset) for name, s in splits.items()},
    )
    if dataset.columns is None:
        return data
    x, y = shards["train"].x.cpu().numpy(), shards["train"].y.cpu().numpy()
    has_target = data.task in ("regression", "multi_regression") and not real_targets
    if public:
        label = plain(getattr(config.data, "label", ""))
        profile = public.profile(
            [c.name for c in dataset.columns], label if has_target and y.ndim == 1 else None
        )
    else:
        profile = Profile.of(dataset.columns, x, y if has_target else None, config.protocol > 1)
        if config.protocol > 1 and not own and len(x) >= _ORDINARY_TABLE:
            profile = profile.without_rare_numbers(x)
        notes += profile.outlier_notes()
    data = replace(data, profile=profile, raw_columns=dataset.columns)
    if own:  # the server has yet to add up all nodes' profiles
        return data
    notes += profile.notes()
    return data.preprocessed(profile, config.dtype)


def _with_their_groups(owners: Indices, groups: Hashes) -> Indices:
    """Give a group to the client of its first row. At several, its epsilon would add up."""
    _, first, places = np.unique(groups, return_index=True, return_inverse=True)
    return owners[first][places]


def _group_numbers(split: Selection) -> list[int]:
    assert split.source.group is not None
    groups = split.source.group[split.rows[np.argsort(np.asarray(split.owners), kind="stable")]]
    _, first, places = np.unique(groups, return_index=True, return_inverse=True)
    return first[places].tolist()  # by their first rows, so that no hash decides an order


def unseen_clients(config: Config, clients: int) -> Indices:
    """Return the clients that never train, of which there is at least one if any are asked for."""
    if not (share := config.eval.unseen_clients):
        return np.empty(0, np.int64)
    if (count := max(1, int(share * clients + 0.5))) >= clients:
        raise InputError(f"eval.unseen_clients={share:g} leaves none of {clients} to train.")
    return Stream.of(config.partition_seed).child("data", "unseen").subset(clients, count)


def _check_dataset(config: Config, dataset: Dataset, own: OwnData | None) -> list[str]:
    notes = []
    if not own:  # otherwise the server checks the labels of all nodes together
        if isinstance(config.data, ImageKeys) and dataset.has_classes:
            notes += check_classes(dataset.classes, lookalikes=config.protocol == 1)
        if dataset.clients and config.protocol > 1:
            refuse_lookalikes(dataset.clients, "clients")
    if dataset.columns:
        require_room(dataset.columns, sum(len(s.y) for s in (dataset.train, dataset.test) if s))
    return notes


def untested_note(clients: list[str], test_sizes: Indices) -> list[str]:
    if untested := [name for name, size in zip(clients, test_sizes) if not size]:
        return [f"These clients have no test samples, and no score: {listing(untested)}."]
    return []


def _choose_clients(config: Config, dataset: Dataset, notes: list[str]) -> tuple[str, list[str]]:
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


def _gather(split: Selection, clients: int, dataset: Dataset, config: Config) -> Shards:
    assert split.owners is not None
    assert isinstance(config.data, SampleData)
    rows = split.rows[np.argsort(split.owners, kind="stable")]
    # A table is standardised first.
    dtype = config.dtype if dataset.columns is None else "float64"
    source, sizes = split.source, np.bincount(split.owners, minlength=clients)
    y = torch.from_numpy(source.y[rows])
    if source.values is not None:
        layout = dataset.layout
        is_whole = layout and layout.target.dtype != "float" and layout.kind != "numbers"
        y = torch.from_numpy(source.values[rows].astype(np.int64 if is_whole else dtype))
    as_inputs = partial(inputs_of, dtype, dataset.scale, config.data.pool)
    if source.reader is None:
        # Samples that are in order already, and need no scaling, are not held twice.
        as_they_are = dataset.scale == 1 and np.array_equal(rows, np.arange(len(source.x)))
        x = as_inputs(source.x[slice(None) if as_they_are else rows])
        return Shards(x.to(config.device), y.to(config.device), sizes)
    assert source.item is not None
    assert source.ends is not None
    sketches = torch.from_numpy(source.x[rows].astype(dtype)).to(config.device)
    ends, target_shape = torch.from_numpy(source.ends[rows] / dataset.scale), None
    if source.reads_targets and dataset.layout:
        target_shape = (
            dataset.layout.target.shape if dataset.layout.target.size > 1 else y.shape[1:]
        )
    return LazyShards(
        *(sketches, y.to(config.device), sizes, source.reader),
        *(source.item[rows], ends, as_inputs, target_shape),
    )


def _read_hashes(split: Selection, dataset: Dataset) -> list[Hashes]:
    source, rows = split.source, split.rows
    if source.reader and source.content is None:
        return []
    hashes = [each[rows] for each in (source.content, source.group) if each is not None]
    # A table's inputs alone also match a file with further columns, or arrays of its numbers.
    return [*hashes, hashing.of_rows(source.x[rows])] if dataset.columns and len(rows) else hashes


def inputs_of(dtype: str, scale: float, size: int, x: NDArray[Any]) -> torch.Tensor:
    with np.errstate(over="ignore"):
        inputs = torch.from_numpy(np.require(x, dtype, ["C", "W"]))
    if x.dtype.itemsize > inputs.itemsize and not inputs.isfinite().all():
        raise InputError("The data holds numbers too large for float32. Set dtype=float64.")
    return pool(inputs if scale == 1 else inputs.div_(scale), size)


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
