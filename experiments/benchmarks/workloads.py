"""The benchmark workloads: FedAvg with every client and one epoch of SGD. Nothing here imports
fedlab, so that a peer's process pays for none of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from experiments.benchmarks.resnet import resnet18

CLASSES = 10


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, CLASSES))


def _cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(256, CLASSES)),
    )


def _mcmahans_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, CLASSES)),
    )


def _cifar_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 14 * 14, 128), nn.ReLU(), nn.Linear(128, CLASSES)),
    )


def frozen_body(shape: tuple[int, ...], classes: int) -> nn.Module:
    body = nn.Sequential(nn.Linear(shape[0], 5000), nn.ReLU(), nn.Linear(5000, 4900), nn.ReLU())
    return nn.Sequential(body.requires_grad_(False), nn.Linear(4900, classes))


@dataclass(frozen=True)
class Workload:
    about: str
    module: Callable[[], nn.Module]
    clients: int
    samples: int | None  # per client, at random; None is Fashion-MNIST, shuffled and evaluated
    shape: tuple[int, ...]
    batch_size: int
    rounds: int
    lr: float = 0.05
    momentum: float = 0.0

    @property
    def is_real(self) -> bool:
        return self.samples is None

    def __call__(self, *_: object) -> nn.Module:
        """The model, with the same initial weights for every simulator. Serves as model.factory."""
        torch.manual_seed(0)
        return self.module()

    def keys(self, name: str, folder: Path) -> list[str]:
        """The workload as keys of `fedlab run`. Random data is written to `folder`."""
        keys = [
            *("method=fedavg", "model=custom", f"model.factory={__file__}:{name}"),
            *(f"rounds={self.rounds}", f"train.batch_size={self.batch_size}"),
            *(f"train.lr={self.lr}", f"train.momentum={self.momentum}"),
        ]
        if self.samples is None:
            split = ("partition=dirichlet", "partition.alpha=0.1", f"clients={self.clients}")
            return [*keys, "data=fashion_mnist", *split]
        rng, total = np.random.default_rng(0), self.clients * self.samples
        x = rng.standard_normal((total, *self.shape), dtype=np.float32)
        y, client = rng.integers(CLASSES, size=total), np.arange(total) // self.samples
        path = folder / "data.npz"
        np.savez(path, x=x, y=y, client=client, x_test=-x[:10], y_test=y[:10])
        return [*keys, "data=file", f"data.path={path}", "train.shuffle=false", "eval.every=0"]


W1 = Workload("100 clients of 50, MLP", _mlp, 100, 50, (784,), 10, 10)
W2 = Workload("20 clients of 200, CNN", _cnn, 20, 200, (1, 28, 28), 32, 6)
W3 = Workload(
    "1,000 clients of 20, linear", lambda: nn.Linear(100, CLASSES), 1000, 20, (100,), 10, 5
)
W4 = Workload("Fashion-MNIST, 100 unequal", _mlp, 100, None, (1, 28, 28), 32, 5, 0.01, 0.9)
W5 = Workload(
    "8 clients of 64, ResNet-18", lambda: resnet18(CLASSES), 8, 64, (3, 32, 32), 32, 4, 0.01
)
W6 = Workload("20 clients of 200, FedAvg's CNN", _mcmahans_cnn, 20, 200, (1, 28, 28), 10, 4, 0.01)
W7 = Workload("50 clients of 50, a CNN for CIFAR", _cifar_cnn, 50, 50, (3, 32, 32), 10, 4, 0.01)
DEPLOYED = Workload("3 nodes of 50, MLP", _mlp, 3, 50, (784,), 10, 10)
WORKLOADS = {f"W{n}": each for n, each in enumerate((W1, W2, W3, W4, W5, W6, W7), 1)}
WORKLOADS["DEPLOYED"] = DEPLOYED
