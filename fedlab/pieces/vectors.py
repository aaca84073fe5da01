"""A stack of clients' updates, as one row of numbers each."""

import torch
from torch import Tensor

from fedlab.core.payload import Tensors
from fedlab.models.architecture import Architecture


def trained_part(weights: Tensors, architecture: Architecture) -> Tensors:
    return {name: weights[name] for name in architecture.trainable if name in weights}


def updates(arrays: Tensors, start: Tensors) -> Tensor:
    """[clients, numbers]: how far each client moved from the tensors in `start`."""
    return torch.cat([(arrays[n] - w).reshape(len(arrays[n]), -1) for n, w in start.items()], 1)


def moved(start: Tensors, steps: Tensor) -> Tensors:
    """The inverse of `updates`, for `steps` [..., numbers]."""
    parts = steps.split([weight.numel() for weight in start.values()], -1)
    return {
        name: weight + part.reshape((*steps.shape[:-1], *weight.shape)).to(weight.dtype)
        for (name, weight), part in zip(start.items(), parts)
    }
