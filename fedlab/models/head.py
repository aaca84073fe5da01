"""A model's head: the last Linear layer that it runs."""

from copy import deepcopy

import torch
from torch import nn

from fedlab.errors import InputError
from fedlab.models.architecture import Architecture
from fedlab.payload import Tensors


def split_head(architecture: Architecture, who: str = "This method") -> tuple[Tensors, Tensors]:
    """The initial weights of the body and of the head. Each must have something to train."""
    module, weights, calls = deepcopy(architecture.module).eval(), architecture.weights, list[str]()
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Linear):
            layer.register_forward_hook(lambda *_, name=name: calls.append(f"{name}."))
    with torch.no_grad():
        module(weights[architecture.trainable[0]].new_zeros(2, *architecture.input_shape))
    # A weight that is tied to an earlier layer goes by that layer's name, and stays in the body.
    head = {name: w for name, w in weights.items() if calls and name.startswith(calls[-1])}
    body = {name: w for name, w in weights.items() if name not in head}
    if not all(part.keys() & set(architecture.trainable) for part in (body, head)):
        raise InputError(
            f"{who} needs a model that trains a last nn.Linear layer and something before "
            f"it. The model {architecture.label} does not."
        )
    return body, head
