"""Finds the Datasets of each client in whatever the user gave."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from fedlab.support.errors import InputError, listing

Sources = dict[str, Any]  # Datasets by client, or a single one under the name ""
_ARRAYS = (torch.Tensor, np.ndarray)


def train_and_test(given: Any) -> tuple[Sources, Sources]:
    """`given` is the training data, or a pair of that and the test data."""
    is_pair = isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], _ARRAYS)
    train, test = given if is_pair else (given, None)
    if _is_a(train, "flwr_datasets", "FederatedDataset"):
        train, own_test = _partitions_of(train)
        test = own_test if test is None else test
    elif isinstance(train, Mapping) and (
        _is_a(train, "datasets", "DatasetDict") or {"train", "test"} <= train.keys()
    ):
        if "train" not in train:
            raise InputError(f"The data has no split named train, but {listing(train)}.")
        train, test = train["train"], train.get("test") if test is None else test
    return sources_in(train, "data"), {} if test is None else sources_in(test, "test")


def sources_in(given: Any, what: str) -> Sources:
    if isinstance(given, list | tuple) and given and all(map(_is_a_whole_dataset, given)):
        if isinstance(given, tuple) and len(given) == 2:
            raise InputError(
                f"{what} is a pair of Datasets. Give two clients in a dict or a list, and a test "
                "set as test=."
            )
        given = dict(enumerate(given))
    if isinstance(given, list) and given and _may_be_a_clients_arrays(given[0], len(given)):
        raise InputError(
            f"{what} is a list of pairs of arrays, and each could be one sample or one client's "
            "samples. Give clients in a dict by name, or samples in a Dataset."
        )
    if not isinstance(given, Mapping):
        return {"": _dataset(given, what)}
    sources = {str(name): _dataset(each, f"{what}[{name!r}]") for name, each in given.items()}
    if not given or len(sources) < len(given) or "" in sources:
        raise InputError(f"{what} should hold at least one client, and each needs its own name.")
    return sources


def tensors_of(dataset: Any) -> list[torch.Tensor] | None:
    """Return the tensors of a plain TensorDataset, which can be taken without reading items."""
    if type(dataset) is Subset and (whole := tensors_of(dataset.dataset)):
        return [each[torch.as_tensor(dataset.indices, dtype=torch.int64)] for each in whole]
    return list(dataset.tensors) if type(dataset) is TensorDataset else None


def class_names(dataset: Any, label: str) -> list[str] | None:
    """Return the names that torchvision's and Hugging Face's data sets have for their classes."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if _is_a(dataset, "datasets", "Dataset"):
        names = getattr(dataset.features.get(label), "names", None)
    if getattr(dataset, "target_transform", None) or not isinstance(names, list | tuple):
        return None
    return [str(name) for name in names]


def _dataset(given: Any, what: str) -> Any:
    if isinstance(given, DataLoader):
        raise InputError(
            f"{what} is a DataLoader, and fedlab makes the batches itself. Pass its .dataset, and "
            "set train.batch_size."
        )
    if isinstance(given, tuple):  # perhaps of a DataFrame and a Series
        given = tuple(np.array(each) if _is_pandas(each) else each for each in given)
    given = (given,) if isinstance(given, _ARRAYS) else given
    if isinstance(given, tuple) and given and all(isinstance(each, _ARRAYS) for each in given):
        if len({each.shape[:1] for each in given}) > 1:
            raise InputError(f"The arrays of {what} should have a row for each sample.")
        try:
            return TensorDataset(*(torch.as_tensor(each) for each in given))
        except TypeError:  # labels that are text
            return list(zip(*given))
    is_sequence = hasattr(given, "__len__") and hasattr(given, "__getitem__")
    is_table = _is_pandas(given)
    if isinstance(given, IterableDataset | str) or is_table or not is_sequence:
        raise InputError(
            f"{what} should be a Dataset with __len__ and __getitem__, or a pair of arrays (x, y), "
            f"and is of type {type(given).__name__}. For files and tables, use data=file."
        )
    return given


def _is_a_whole_dataset(thing: Any) -> bool:
    """Tell a list of Datasets from a list of items."""
    if isinstance(thing, list):
        return bool(thing) and isinstance(thing[-1], tuple | Mapping)
    is_data = isinstance(thing, (tuple, Mapping, str, *_ARRAYS)) or _is_pandas(thing)
    return hasattr(thing, "__len__") and not is_data


def _is_pandas(thing: Any) -> bool:
    return _is_a(thing, "pandas", "DataFrame") or _is_a(thing, "pandas", "Series")


def _may_be_a_clients_arrays(entry: Any, entries: int) -> bool:
    are_arrays = isinstance(entry, tuple) and all(isinstance(each, _ARRAYS) for each in entry)
    lengths = {each.shape[:1] for each in entry} if are_arrays else set()
    return len(lengths) == 1 and entry[0].ndim > 1 and len(entry[0]) > entries


def _is_a(thing: Any, module: str, name: str) -> bool:
    """An object of a library that nobody has imported cannot exist."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def _partitions_of(federated: Any) -> tuple[list[Any], Any]:
    if "train" not in (partitioners := federated.partitioners):
        raise InputError("The FederatedDataset needs a partitioner for the split train.")

    def partitions(split: str) -> list[Any]:
        count = partitioners[split].num_partitions
        return [federated.load_partition(index, split) for index in range(count)]

    if "test" in partitioners:
        return partitions("train"), partitions("test")
    try:
        return partitions("train"), federated.load_split("test")
    except ValueError:  # it has no such split
        return partitions("train"), None
