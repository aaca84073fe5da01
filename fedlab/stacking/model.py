"""A stack of clients' models. Weights, inputs and outputs all have the client as first axis."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from fedlab.models.architecture import Architecture
from fedlab.payload import Tensors
from fedlab.randomness import Stream


class Outputs(NamedTuple):
    logits: Tensor
    features: Tensor | None


class LinearCall(NamedTuple):
    weight: str
    bias: str | None
    input: Tensor
    tap: tuple[int, ...] = ()  # for a convolution that reads only this place of its kernel


def at_tap(kernel: Tensor, tap: tuple[int, ...]) -> Tensor:
    return kernel[..., tap[0], tap[1]] if tap else kernel


# From the gradient at the logits to the gradient at each dense layer's output.
Backward = Callable[[Tensor], list[tuple[LinearCall, Tensor]]]


@dataclass
class Tape:
    """Dense layers' inputs and outputs, from which their gradients are built without a copy."""

    calls: list[LinearCall] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    # Set if the loss holds a derivative of the model, which depends on the weights off the tape.
    second_order: threading.Event = field(default_factory=threading.Event)

    def record(self, call: LinearCall, output: Tensor) -> None:
        flag = self.second_order  # the hook must not hold the tape, which holds the hook's tensor
        output.requires_grad_().register_hook(
            lambda _: flag.set() if torch.is_grad_enabled() else None
        )
        self.calls.append(call)
        self.outputs.append(output)


class Network(ABC):
    """One way to run an architecture."""

    stacks: bool  # whether it takes more than one client at a time
    path: str  # for the log

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.width = math.prod(architecture.input_shape)  # numbers that a step holds per sample

    @abstractmethod
    def forward(self, model: Model, x: Tensor) -> Outputs: ...

    def forward_by_hand(self, model: Model, x: Tensor) -> tuple[Tensor, Backward] | None:
        """The logits and their backward pass, if the network needs no autograd for that."""
        return None

    def forward_variants(self, model: Model, variants: Tensors, x: Tensor) -> Tensor:
        logits = []
        for index in range(next(iter(variants.values())).shape[1]):
            weights = {
                name: variants[name][:, index] if name in variants else value.clone()
                for name, value in model.weights.items()
            }
            logits.append(replace(model, weights=weights)(x))
        return torch.stack(logits, dim=1)


@dataclass(frozen=True)
class Model:
    network: Network
    weights: Tensors
    noise: Stream  # for dropout: calls with the same stream get the same masks
    training: bool = False
    tape: Tape | None = None

    def __call__(self, x: Tensor) -> Tensor:
        """Logits [clients, samples, classes] for inputs [clients, samples, ...]."""
        return self.network.forward(self, x).logits

    def with_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the last Linear layer's input before its activation."""
        logits, features = self.network.forward(self, x)
        assert features is not None
        return logits, features

    def variants(self, variants: Tensors, x: Tensor) -> Tensor:
        """Logits [clients, variants, samples, classes] under other trainable weights.

        The variants [clients, variants, ...] share dropout masks and leave buffers unchanged.
        """
        return self.network.forward_variants(self, variants, x)

    @property
    def parameters(self) -> Tensors:
        return {name: self.weights[name] for name in self.network.architecture.trainable}

    def frozen(self) -> Model:
        """In evaluation mode, with no gradient to the weights."""
        weights = {name: value.detach() for name, value in self.weights.items()}
        return Model(self.network, weights, self.noise)
