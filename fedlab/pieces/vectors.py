"""A stack of clients' updates, as one row of numbers each."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from fedlab.core.payload import Replies, Tensors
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


def joined(stacks: list[Replies], names: Iterable[str]) -> Replies:
    """Return one stack in the order of the clients, with the arrays of these names."""
    clients = np.concatenate([stack.clients for stack in stacks])
    order = np.argsort(clients)
    arrays = {name: torch.cat([stack.arrays[name] for stack in stacks])[order] for name in names}
    common = (name for name in stacks[0].scalars if all(name in s.scalars for s in stacks))
    scalars = {name: torch.cat([s.scalars[name] for s in stacks])[order] for name in common}
    return Replies(clients[order], arrays, scalars=scalars)
