"""A regression task for each client: the user's own, planted, or made from labelled images."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from centralized.multitask.model import SharedLinearModel
from fedlab.config.schema import Config, Count, DataChoice, NonNegative
from fedlab.core.memory import require_memory
from fedlab.core.randomness import Stream
from fedlab.data.arrays import load_arrays
from fedlab.data.federated import FederatedData, Shards
from fedlab.data.keys import TaskKeys
from fedlab.readers.dataset import OwnData
from fedlab.support.errors import InputError

_DEFAULT_TASKS = 20
_SIZE_KEYS = ("dimension", "samples", "test_samples")
_CLIENT_BYTES = 500  # of Python objects: its name, and its entry in the summary
_LEAST_VARIANCE = 1e-3  # of the largest: whitening a direction below this only amplifies noise


class SyntheticTasks(DataChoice):
    is_public = True

    dimension: Count
    rank: Count
    samples: Count
    test_samples: Count
    noise: NonNegative


def load_tasks(config: Config, own: OwnData | None = None) -> FederatedData:
    if isinstance(config.data, SyntheticTasks):
        return _synthetic(config, config.data)
    if isinstance(config.data, TaskKeys):
        if config.partition.name not in ("auto", "natural"):
            raise InputError(
                "Each client is a task, so the file's own clients cannot be split anew."
            )
        data = load_arrays(config, own, real_targets=True).in_memory()
        if data.partition != "natural":
            raise InputError(
                f"{config.data.path or 'The data'} should name each row's task as its client."
            )
        return replace(
            data, idle_keys=data.idle_keys | {"model.whiten": "a file keeps all of its inputs"}
        )
    return _from_classes(config)


def planted_coefficients(config: Config) -> NDArray[np.float64]:
    """V* = sqrt(T/k) U Q^T as [tasks, dimension], so all its singular values are equal."""
    options = config.data
    assert isinstance(options, SyntheticTasks)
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


def _synthetic(config: Config, options: SyntheticTasks) -> FederatedData:
    if config.partition.name not in ("auto", "natural"):
        raise InputError(
            "data=synthetic_tasks draws each client's samples itself: leave out partition."
        )
    _require_room(config, options)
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


def _require_room(config: Config, options: SyntheticTasks) -> None:
    """The samples are drawn in float64, and then copied into the run's own type."""
    tasks, rows = config.clients or _DEFAULT_TASKS, (options.samples, options.test_samples)
    itemsize = np.dtype(config.dtype).itemsize
    each = (options.dimension + 1) * (8 * max(rows) + itemsize * sum(rows)) + _CLIENT_BYTES
    sizes = ", ".join(f"data.{k}={getattr(options, k)}" for k in _SIZE_KEYS)
    require_memory(tasks * each, f"Drawing the tasks (clients={tasks}, {sizes})")


def _from_classes(config: Config) -> FederatedData:
    """Each client labels a random half of the classes +1 and the rest -1."""
    assert isinstance(config.model, SharedLinearModel)
    data = load_arrays(config).in_memory()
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
