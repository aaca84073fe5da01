"""The benchmark workloads as a researcher would bring them: Datasets, a loss and a loop."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

plain = nn.CrossEntropyLoss()


def datasets(path: str) -> tuple[list[TensorDataset], TensorDataset]:
    arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    owned = (arrays["client"] == client for client in arrays["client"].unique())
    train = [TensorDataset(arrays["x"][rows], arrays["y"][rows]) for rows in owned]
    return train, TensorDataset(arrays["x_test"], arrays["y_test"])


def focal(outputs: Tensor, targets: Tensor) -> Tensor:
    losses = F.cross_entropy(outputs, targets, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


def loop(model: nn.Module, loader: Iterable[tuple[Tensor, Tensor]]) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for x, y in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()


def channels_last_loop(model: nn.Module, loader: Iterable[tuple[Tensor, Tensor]]) -> None:
    """The same loop in torch's other layout of images, which pfl is also offered."""
    loop(model.to(memory_format=torch.channels_last), loader)  # type: ignore[call-overload]
