"""The benchmark workloads: FedAvg with every client, one epoch of plain SGD, random data."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

LEARNING_RATE = 0.05
CLASSES = 10


@dataclass(frozen=True)
class Workload:
    clients: int
    samples: int  # per client
    shape: tuple[int, ...]
    batch_size: int
    rounds: int

    def write_data(self, path: Path) -> None:
        rng, total = np.random.default_rng(0), self.clients * self.samples
        x = rng.standard_normal((total, *self.shape), dtype=np.float32)
        y = rng.integers(CLASSES, size=total)
        client = np.repeat(np.arange(self.clients), self.samples)
        np.savez(path, x=x, y=y, client=client, x_test=x[:10], y_test=y[:10])


WORKLOADS = {
    "W1": Workload(clients=100, samples=50, shape=(784,), batch_size=10, rounds=10),
    "W3": Workload(clients=1000, samples=20, shape=(100,), batch_size=10, rounds=5),
    "deployed": Workload(clients=3, samples=50, shape=(784,), batch_size=10, rounds=10),
}


def build(input_shape: tuple[int, ...], num_classes: int) -> nn.Module:
    """Each workload's model, with the same initial weights for every simulator."""
    torch.manual_seed(0)
    if input_shape == WORKLOADS["W1"].shape:
        return nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, num_classes))
    return nn.Linear(input_shape[0], num_classes)
