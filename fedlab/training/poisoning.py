"""The training samples of simulated attackers: flipped labels, or a backdoor's trigger."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from fedlab.config.schema import Faults
from fedlab.core.payload import Clients, on_device
from fedlab.data.federated import FederatedData, Shards
from fedlab.support.images import channels_last

TRIGGER_SIDE = 3


def triggered(x: Tensor, data: FederatedData) -> Tensor:
    """Return the images with their lower right corner as bright as the brightest training pixel."""
    train, marked = data.splits["train"], x.clone()
    if "brightest" not in train.memo:
        train.memo["brightest"] = train.value_range()[1]
    planes = marked.movedim(-1, -3) if channels_last(train.shape) else marked
    planes[..., -TRIGGER_SIDE:, -TRIGGER_SIDE:] = train.memo["brightest"]
    return marked


def poisoned(data: FederatedData, options: Faults, faulty: Clients) -> FederatedData:
    train, key = data.splits["train"], (options, *faulty.tolist())
    if ("y", key) not in train.memo:
        x, y = train.x, train.y.clone()
        if options.kind == "backdoor":
            rows = _rows(train, faulty, options.poisoned)
            x, y[rows] = x.index_put((rows,), triggered(x[rows], data)), options.target
        else:
            rows = _rows(train, faulty, 1)
            y[rows] = len(data.classes) - 1 - y[rows]
        train.memo.update({("x", key): x, ("y", key): y})
    changed = replace(train, x=train.memo["x", key], y=train.memo["y", key])
    return replace(data, splits=data.splits | {"train": changed})


def _rows(train: Shards, clients: Clients, share: float) -> Tensor:
    """Return a share of each client's rows, evenly spaced, since they may be sorted by class."""
    steps = (np.diff(np.ceil(share * np.arange(size + 1))) for size in train.sizes[clients])
    rows = [start + np.flatnonzero(own) for start, own in zip(train.starts[clients], steps)]
    return on_device(np.concatenate(rows), train.y.device)
