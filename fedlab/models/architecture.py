"""A module together with what a few trial passes reveal about it."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fedlab.errors import InputError, describe
from fedlab.models import global_rng
from fedlab.models.dropout import StreamedDropout
from fedlab.payload import Tensors
from fedlab.randomness import Stream

ELEMENTWISE = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Identity)


@dataclass(frozen=True, eq=False)
class Architecture:
    label: str
    module: nn.Module  # a template: it is copied, and never run or changed
    input_shape: tuple[int, ...]
    weights: Tensors  # initial parameters and buffers, a tied one under its first name only
    aliases: dict[str, str]  # each name in the state_dict, and its name in `weights`
    trainable: tuple[str, ...]
    feature_layer: str | None  # its input is the features: the last Linear's, before activation
    feature_width: int | None
    min_batch: int  # 2 if training needs batch statistics
    has_dropout: bool
    draws_globally: bool  # has randomness of its own besides F.dropout
    differentiable: bool  # with respect to its input

    @property
    def size(self) -> int:
        return sum(value.numel() for value in self.weights.values())

    def state_dict(self, weights: Tensors) -> Tensors:
        """`weights` under all of the module's own names, ready for `load_state_dict`."""
        return {name: weights[first].clone() for name, first in self.aliases.items()}


def examine(label: str, module: nn.Module, samples: Tensor, classes: int) -> Architecture:
    """Runs `module` on a few `samples`, and refuses it if it is no classifier for them."""
    try:
        with torch.no_grad():
            logits = module.eval()(samples.clone())  # also gives lazy layers their shapes
        trial = deepcopy(module)
        if not isinstance(logits, Tensor) or logits.shape != (len(samples), classes):
            got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"The model {label} should return one logit per class, as a tensor of shape "
                f"{(len(samples), classes)} for {len(samples)} samples. It returned {got}."
            )
        feature_layer, feature_width = _find_features(trial, samples)
        has_dropout, draws_globally = _find_randomness(trial, samples)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model {label} fails on a batch of shape {tuple(samples.shape)}: {describe(error)}"
        ) from error

    tensors = module.state_dict(keep_vars=True)
    if odd := [name for name, value in tensors.items() if not isinstance(value, Tensor)]:
        raise InputError(f"The model {label} keeps {odd[0]} in its state_dict, which is no tensor.")
    first_names: dict[int, str] = {}
    aliases = {name: first_names.setdefault(id(value), name) for name, value in tensors.items()}
    trainable = tuple(name for name, value in module.named_parameters() if value.requires_grad)
    if not trainable:
        raise InputError(f"The model {label} has no parameter to train.")
    return Architecture(
        label=label,
        module=module,
        input_shape=tuple(samples.shape[1:]),
        weights={name: tensors[name].detach().contiguous() for name in first_names.values()},
        aliases=aliases,
        trainable=trainable,
        feature_layer=feature_layer,
        feature_width=feature_width,
        min_batch=1 if _trains_on(trial, samples[:1]) else 2,
        has_dropout=has_dropout,
        draws_globally=draws_globally,
        differentiable=_is_differentiable(trial, samples),
    )


def _find_features(module: nn.Module, samples: Tensor) -> tuple[str | None, int | None]:
    """Goes back from the last Linear layer past the activations and dropout that feed it."""
    names = {layer: name for name, layer in module.named_modules() if not list(layer.children())}
    calls: list[tuple[nn.Module, Any, Any]] = []
    hooks = [
        layer.register_forward_hook(
            lambda layer, inputs, output: calls.append((layer, next(iter(inputs), None), output))
        )
        for layer in names
    ]
    module.eval()(samples.clone())
    for hook in hooks:
        hook.remove()

    layers = [layer for layer, _, _ in calls]
    index = max((i for i, layer in enumerate(layers) if isinstance(layer, nn.Linear)), default=-1)
    features = calls[index][1] if index >= 0 else None
    if features is None or features.shape[:-1] != samples.shape[:1]:
        return None, None
    while (
        index
        and type(layers[index - 1]) in (*ELEMENTWISE, nn.Dropout)
        and calls[index - 1][2] is calls[index][1]
        and layers[index - 1] not in layers[index:]  # the features come from a layer's last call
    ):
        index -= 1
    return names[layers[index]], features.shape[1]


def _find_randomness(module: nn.Module, samples: Tensor) -> tuple[bool, bool]:
    before = global_rng.snapshot()
    with StreamedDropout(Stream.of(0)) as dropout:
        for training in (False, True):
            module.train(training)(samples.clone())
    return dropout.calls > 0, global_rng.snapshot() != before


def _trains_on(module: nn.Module, samples: Tensor) -> bool:
    try:
        module.train()(samples.clone())
    except (ValueError, RuntimeError, IndexError):
        return False
    return True


def _is_differentiable(module: nn.Module, samples: Tensor) -> bool:
    module.eval().requires_grad_(False)
    try:
        return module(samples.clone().requires_grad_().clone()).requires_grad
    except RuntimeError:  # such as a detour through NumPy
        return False
