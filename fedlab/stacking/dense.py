"""A Sequential of dense layers, as batched matrix products."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedlab.models.architecture import Architecture
from fedlab.models.dropout import dropout_mask
from fedlab.models.features import ELEMENTWISE
from fedlab.payload import Tensors
from fedlab.stacking.model import LinearCall, Model, Network, Outputs


class _Linear(NamedTuple):
    weight: str
    bias: str | None
    trained: bool


class DenseNetwork(Network):
    stacks = True
    path = "batched (dense layers)"

    def __init__(
        self, architecture: Architecture, layers: list[_Linear | nn.Module], features_at: int
    ) -> None:
        super().__init__(architecture)
        self._layers, self._features_at = layers, features_at

    @classmethod
    def recognise(cls, architecture: Architecture) -> DenseNetwork | None:
        """The network, if the module is made only of layers whose meaning is known here."""
        module = architecture.module
        if any(_is_customised(part) for part in module.modules()):
            return None
        names = {id(value): name for name, value in module.named_parameters()}
        flat = len(architecture.input_shape) == 1
        layers: list[_Linear | nn.Module] = []
        tap, features_at = architecture.features, 0
        for layer in _unnest(module):
            if tap and layer is module.get_submodule(tap.layer):
                features_at = len(layers) + tap.at_output
            if type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
                flat = True
            elif type(layer) is nn.Linear and flat:
                trained = {value.requires_grad for value in layer.parameters()}
                if len(trained) != 1 or id(layer.weight) not in names:
                    return None
                layers.append(_Linear(names[id(layer.weight)], names.get(id(layer.bias)), *trained))
            elif type(layer) is nn.Dropout:
                layers += [layer] if layer.p else []
            elif type(layer) in ELEMENTWISE:
                layer = deepcopy(layer)
                layer.__dict__["inplace"] = False  # it would overwrite an output on the tape
                layers.append(layer)
            else:
                return None
        return cls(architecture, layers, features_at)

    @property
    def is_affine(self) -> bool:
        """Whether it is a single Linear layer with a bias."""
        first, *rest = self._layers
        return not rest and isinstance(first, _Linear) and first.bias is not None

    def forward(self, model: Model, x: Tensor) -> Outputs:
        hidden, features, dropouts = x.flatten(2), None, 0
        for index, layer in enumerate(self._layers):
            if index == self._features_at:
                features = hidden
            if isinstance(layer, _Linear):
                hidden = _linear(model, layer, hidden)
            elif not isinstance(layer, nn.Dropout):
                hidden = layer.forward(hidden)
            elif model.training:
                mask = dropout_mask(model.noise, dropouts, hidden.shape[1:], layer.p, hidden)
                hidden, dropouts = hidden * mask, dropouts + 1
        return Outputs(hidden, features)

    def forward_variants(self, model: Model, variants: Tensors, x: Tensor) -> Tensor:
        weights = {name: value[:, None] for name, value in model.weights.items()} | variants
        hidden, dropouts = x.flatten(2).mT[:, None], 0  # [clients, variants, width, samples]
        for layer in self._layers:
            if isinstance(layer, _Linear):
                weight = weights[layer.weight]
                if hidden.shape[1] == 1:  # one input for all variants: a single tall product
                    hidden = (weight.flatten(1, 2) @ hidden[:, 0]).unflatten(1, weight.shape[1:3])
                else:
                    hidden = weight @ hidden
                if layer.bias:
                    hidden = hidden + weights[layer.bias][..., None]
            elif not isinstance(layer, nn.Dropout):
                hidden = layer.forward(hidden)
            elif model.training:
                mask = dropout_mask(model.noise, dropouts, hidden.mT.shape[2:], layer.p, hidden)
                hidden, dropouts = hidden * mask.mT[:, None], dropouts + 1
        return hidden.mT


def _linear(model: Model, layer: _Linear, x: Tensor) -> Tensor:
    weight = model.weights[layer.weight]
    bias = model.weights[layer.bias] if layer.bias else None
    if model.tape is not None:
        weight, bias = weight.detach(), None if bias is None else bias.detach()
    if weight.stride(0) == 0 and (bias is None or bias.stride(0) == 0):  # one model for all
        output = F.linear(x, weight[0], None if bias is None else bias[0])
    elif bias is None:
        output = torch.bmm(x, weight.mT)
    else:
        output = torch.baddbmm(bias[:, None], x, weight.mT)
    if model.tape is not None and layer.trained:
        model.tape.record(LinearCall(layer.weight, layer.bias, x.detach(), output))
    return output


def _unnest(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for layer in module:
            yield from _unnest(layer)
    else:
        yield module


def _is_customised(module: nn.Module) -> bool:
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return "forward" in vars(module) or any(getattr(module, name) for name in hooks)
