"""Convolutional networks of other papers' experiments, for images of 28x28."""

from functools import partial
from itertools import pairwise

from torch import nn

_SIDES = {1: 12, 2: 4}  # of the maps, after that many unpadded 5x5 convolutions with their pools


def network(
    channels: tuple[int, ...], hidden: tuple[int, ...], shape: tuple[int, ...], classes: int
) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in pairwise((shape[0], *channels)):
        layers += [nn.Conv2d(before, after, 5), nn.ReLU(), nn.MaxPool2d(2)]
    layers.append(nn.Flatten())
    for before, after in pairwise((channels[-1] * _SIDES[len(channels)] ** 2, *hidden)):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], classes))


def pfllib(shape: tuple[int, ...], classes: int) -> nn.Module:
    return network((32, 64), (512,), shape, classes)


def small(shape: tuple[int, ...], classes: int) -> nn.Module:
    return network((10, 20), (50,), shape, classes)


def byzfl(shape: tuple[int, ...], classes: int) -> nn.Module:
    return network((20, 50), (500,), shape, classes)


# FedTGP's eight (Zhang et al., 2024), which all end in 512 features.
cnn1, cnn2, cnn3, cnn4, cnn5, cnn6, cnn7, cnn8 = (
    partial(network, channels, (*hidden, 512))
    for hidden in ((), (512,), (1024,), (1024, 512))
    for channels in ((32,), (32, 64))
)
