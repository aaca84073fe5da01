"""Gives the peers the very samples that fedlab's clients hold, in the order that it draws."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from experiments.benchmarks.workloads import WORKLOADS
from fedlab.composing.federated import compose
from fedlab.data.federated import Shards
from fedlab.models.build import build_architectures
from fedlab.stacking.general import PlainNetwork
from fedlab.tasks.lookup import load_data
from fedlab.training.cohort import Cohort


def share_with_peers(name: str, keys: list[str], folder: Path) -> Path:
    data = load_data(config := compose(keys))
    folder.mkdir()
    for split, shards in data.splits.items():
        for part, values in (("x", shards.x), ("y", shards.y), ("sizes", shards.sizes)):
            np.save(folder / f"{split}_{part}.npy", np.asarray(values))
    if WORKLOADS[name].is_real:
        # Samples that hold their own row numbers show the order.
        rows, sizes = torch.arange(len(data.splits["train"].y)), data.splits["train"].sizes
        numbered = replace(data, splits={"train": Shards(rows, rows, sizes)})
        network = PlainNetwork(build_architectures(config, data.input_shape, 10)[0], "")
        orders = [
            batch.y[0]
            for server_round in range(1, config.rounds + 1)
            for client in np.arange(len(sizes))[:, None]
            for batch in Cohort(client, server_round, config.seed, numbered, network).batches(
                "train", None, shuffle=True
            )
        ]
        np.save(folder / "orders.npy", torch.cat(orders).view(config.rounds, -1).numpy())
    return folder
