"""A regression task for each client: the user's own, planted, or made from labelled images."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.config import schema
from fedlab.data.arrays import load_arrays
from fedlab.data.dataset import OwnData
from fedlab.data.federated import FederatedData, Shards
from fedlab.errors import InputError
from fedlab.randomness import Stream

_DEFAULT_TASKS = 20
_LEAST_VARIANCE = 1e-3  # of the largest: whitening a direction below this only amplifies noise


def load_tasks(config: schema.Config, own: OwnData | None = None) -> FederatedData:
    if isinstance(config.data, schema.SyntheticTasks):
        return _synthetic(config, config.data)
    if isinstance(config.data, schema.FileData):
        if config.partition.name not in ("auto", "natural"):
            raise InputError(
                "Each client is a task, so the file's own clients cannot be split anew."
            )
        data = load_arrays(config, own, real_targets=True)
        if data.partition != "natural":
            raise InputError(f"{config.data.path} should name each row's task as its client.")
        if data.raw_columns is None:
            _note_if_far_from_white(data)
        return replace(data, idle_keys=data.idle_keys | {"model.whiten": "a file is used as it is"})
    return _from_classes(config)


def _note_if_far_from_white(data: FederatedData) -> None:
    x = data.splits["train"].x.flatten(1).double()
    moments = torch.linalg.eigvalsh(x.T @ x / len(x))
    spread = (x.shape[1] / len(x)) ** 0.5  # of white noise's singular values, at this size
    if moments[-1] > 4 * (1 + spread) ** 2 or moments[0] < max(0, 1 - spread) ** 2 / 4 - 1e-12:
        data.notes.append(
            f"The inputs' second moments run from {max(0, moments[0]):.3g} to {moments[-1]:.3g}, "
            "and "
            "the method expects about 1. Centre and whiten them, or it may underfit or diverge."
        )


def planted_coefficients(config: schema.Config) -> NDArray[np.float64]:
    """V* = sqrt(T/k) U Q^T as [tasks, dimension], so all its singular values are equal."""
    options = config.data
    assert isinstance(options, schema.SyntheticTasks)
    tasks = config.clients or _DEFAULT_TASKS
    if options.rank > min(tasks, options.dimension):
        raise InputError(
            f"data.rank={options.rank} is more than data.dimension or the {tasks} clients."
        )
    rng = Stream.of(config.partition_seed).child("data", "truth").generator()
    u, q = (
        np.linalg.qr(rng.standard_normal((n, options.rank)))[0] for n in (options.dimension, tasks)
    )
    return np.sqrt(tasks / options.rank) * q @ u.T


def _synthetic(config: schema.Config, options: schema.SyntheticTasks) -> FederatedData:
    if config.partition.name not in ("auto", "natural"):
        raise InputError(
            "data=synthetic_tasks draws each client's samples itself: leave out partition."
        )
    truth, splits = planted_coefficients(config), {}
    for split, count in (("train", options.samples), ("test", options.test_samples)):
        rng = Stream.of(config.partition_seed).child("data", split).generator()
        x = rng.standard_normal((len(truth), count, options.dimension))
        y = np.einsum("tnd,td->tn", x, truth) + options.noise * rng.standard_normal(x.shape[:2])
        inputs, targets = (
            torch.from_numpy(a.astype(config.dtype)).flatten(0, 1).to(config.device) for a in (x, y)
        )
        splits[split] = Shards(inputs, targets, np.full(len(truth), count))
    return FederatedData(
        splits,
        [],
        [str(task) for task in range(len(truth))],
        "natural",
        [],
        {"model.whiten": "the inputs are white already"},
    )


def _from_classes(config: schema.Config) -> FederatedData:
    """Each client labels a random half of the classes +1 and the rest -1."""
    assert isinstance(config.model, schema.SharedLinearModel)
    data = load_arrays(config)
    classes, like = len(data.classes), data.splits["train"].x
    keys = Stream.of(config.partition_seed, clients=np.arange(len(data.clients))).child("task")
    signs = torch.from_numpy(np.where(keys.bits(classes).argsort(1) < classes // 2, 1, -1)).to(like)
    mean, projection = _whitening(like.flatten(1), config.model.whiten)
    splits = {}
    for split, shards in data.splits.items():
        owners = torch.from_numpy(np.repeat(np.arange(len(shards.sizes)), shards.sizes))
        x = (shards.x.flatten(1) - mean) @ projection
        splits[split] = Shards(x, signs[owners, shards.y], shards.sizes)
    return replace(data, splits=splits, classes=[])


def _whitening(x: Tensor, most: int) -> tuple[Tensor, Tensor]:
    variances, directions = torch.linalg.eigh(x.double().T.cov())
    count = min(most, int((variances > _LEAST_VARIANCE * variances[-1]).sum()))
    return x.mean(0), (directions[:, -count:] / variances[-count:].sqrt()).to(x.dtype)
