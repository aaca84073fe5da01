"""Finds a module's features: what its last Linear layer reads, before the activation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

ELEMENTWISE = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Identity)
Listener = Callable[[Tensor], None]


@dataclass(frozen=True)
class FeatureTap:
    head: str  # the last Linear layer
    layer: str
    at_output: bool  # else the features are that layer's input
    width: int
    trained: bool  # whether any trainable weight lies before them

    def listen(self, module: nn.Module, hear: Listener, hear_activated: Listener) -> None:
        """Pass on the features before their activation, and what the head reads after it.

        The former are copies, because the activation may work in place.
        """
        head = module.get_submodule(self.head)
        head.register_forward_pre_hook(lambda _, inputs: hear_activated(inputs[0]))
        layer = module.get_submodule(self.layer)
        if self.at_output:
            layer.register_forward_hook(lambda _, inputs, output: hear(output.clone()))
        else:
            layer.register_forward_pre_hook(lambda _, inputs: hear(inputs[0].clone()))


class _Call(NamedTuple):
    layer: nn.Module
    input: Any
    output: Any
    output_then: Any  # before anything changed it in place


def find_features(module: nn.Module, samples: Tensor) -> FeatureTap | None:
    names = {layer: name for name, layer in module.named_modules() if not list(layer.children())}
    calls: list[_Call] = []

    def record(layer: nn.Module, inputs: Any, output: Any) -> None:
        copy = output.clone() if isinstance(output, Tensor) else None
        calls.append(_Call(layer, next(iter(inputs), None), output, copy))

    hooks = [layer.register_forward_hook(record) for layer in names]
    module.eval()(samples.clone())
    for hook in hooks:
        hook.remove()

    layers = [call.layer for call in calls]
    index = max((i for i, layer in enumerate(layers) if isinstance(layer, nn.Linear)), default=-1)
    features = calls[index].input if index >= 0 else None
    if features is None or features.shape[:-1] != samples.shape[:1]:
        return None
    head, at_output = names[layers[index]], False
    # Only past a layer's last call, because that is the one which the tap hears last.
    while index and not at_output and layers[index - 1] not in layers[index:]:
        before, read = calls[index - 1], calls[index].input
        if type(before.layer) not in (*ELEMENTWISE, nn.Dropout) or before.output is not read:
            if not _is_activation_of(read, before.output_then):
                break
            at_output = True
        index -= 1
    return FeatureTap(
        head, names[layers[index]], at_output, features.shape[1], features.requires_grad
    )


def _is_activation_of(after: Tensor, before: Tensor | None) -> bool:
    """Recognises an activation that is written as a function, such as F.relu, by its values."""
    if before is None or before.shape != after.shape or torch.equal(before, after):
        return False
    return any(torch.equal(activation()(before), after) for activation in ELEMENTWISE)
