"""A stack of clients' models. Weights, inputs and outputs all have the client as first axis."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedlab.core.payload import Clients, Tensors
from fedlab.core.randomness import Stream
from fedlab.models.architecture import Architecture
from fedlab.stacking.kernels.program import Program
from fedlab.support.errors import RunError


class Outputs(NamedTuple):
    logits: Tensor
    features: Any = None  # [clients, samples, width], if the model ends in an nn.Linear layer
    returned: Tensor | None = None  # the module's prediction, before it became logits
    whole: Any = None  # all that the module returned, for a stack of one


class LinearCall(NamedTuple):
    weight: str
    bias: str | None
    input: Tensor
    tap: tuple[int, ...] = ()  # for a convolution that reads only this place of its kernel


def at_tap(kernel: Tensor, tap: tuple[int, ...]) -> Tensor:
    return kernel[..., tap[0], tap[1]] if tap else kernel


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

    def program(self, training: bool, loss: str) -> Program | None:
        """Return the whole model in the form in which the kernels train it, if it has one."""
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
    """The models of a stack of clients. `weights` holds all of theirs but the frozen ones."""

    network: Network
    weights: Tensors
    noise: Stream  # for dropout: calls with the same stream get the same masks
    training: bool = False
    tape: Tape | None = None
    activated: bool = False  # whether a pass yields the features after their activation
    counts: Clients | None = None  # each client's real samples, if this is a batch's view

    def __call__(self, x: Tensor) -> Tensor:
        """Logits [clients, samples, classes] for inputs [clients, samples, ...]."""
        return self.network.forward(self, x).logits

    def outputs(self, x: Tensor, *, activated: bool = False) -> Outputs:
        """Return the logits and the features, with all that the run's loss may need."""
        model, architecture = (
            replace(self, activated=True) if activated else self,
            self.network.architecture,
        )
        found = self.network.forward(model, x)
        if found.returned is None:
            are_probabilities = architecture.probabilities[self.training]
            returned = architecture.form.from_class_logits(found.logits, are_probabilities)
        else:
            returned = found.returned.reshape(*x.shape[:2], *architecture.form.shape)
        return Outputs(
            found.logits, found.features if architecture.features else None, returned, found.whole
        )

    def with_features(self, x: Tensor, *, activated: bool = False) -> tuple[Tensor, Tensor]:
        """Return the logits and the features [clients, samples, width] that lead to them.

        The features are taken before their activation, so they may be negative. With `activated`
        they are exactly what the last Linear layer reads, after the activation and any dropout.
        """
        model = replace(self, activated=True) if activated else self
        logits, features, *_ = self.network.forward(model, x)
        if features is None or not self.network.architecture.features:
            raise RunError("The model has no features: it should end in an nn.Linear layer")
        return logits, features

    def variants(self, variants: Tensors, x: Tensor) -> Tensor:
        """Logits [clients, variants, samples, classes] under other trainable weights.

        The variants [clients, variants, ...] share dropout masks and leave buffers unchanged.
        """
        return self.network.forward_variants(self, variants, x)

    @property
    def parameters(self) -> Tensors:
        return {name: self.weights[name] for name in self.network.architecture.trainable}

    @property
    def all_weights(self) -> Tensors:
        """`weights`, and the frozen ones as views that have the same first axis."""
        if not (frozen := self.network.architecture.frozen):
            return self.weights
        count = len(next(iter(self.weights.values())))
        return {name: w.expand(count, *w.shape) for name, w in frozen.items()} | self.weights

    def shifted(self, direction: Tensors, length: float) -> Model:
        """Return this model with new weights w + length * direction, and the same buffers."""
        moved = {name: self.weights[name].add(d, alpha=length) for name, d in direction.items()}
        return replace(self, weights=self.weights | moved)

    def frozen(self) -> Model:
        """Return this model in evaluation mode, with no gradient to its weights."""
        weights = {name: value.detach() for name, value in self.weights.items()}
        return Model(self.network, weights, self.noise)
