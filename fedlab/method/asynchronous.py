"""The server half of an asynchronous method, in which no client waits for a slow one."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from fedlab.config.schema import Count, NonNegative, Section
from fedlab.core.payload import Replies, Tensors, per_client
from fedlab.core.screening import require_layout
from fedlab.method.strategy import Strategy
from fedlab.setup import Setup

STALENESS = "staleness"  # a scalar of each reply: the server's steps since its task began
_HINGE_SLOPE, _HINGE_FROM = 10, 4


class AsynchronousStrategy(Strategy):
    """`concurrency` clients are kept busy. A round ends when `buffer` of them have replied.

    Its `aggregate` gets one stack, whose arrays are what `held` has made of the clients' weights.
    """

    averages = True
    buffer = 1

    class Options(Section):
        concurrency: Count | None = None  # by default, `fraction` of the clients
        staleness: Literal["polynomial", "hinge", "constant"] = "polynomial"
        power: NonNegative = 0.5

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.start_from(setup.shared_weights())
        self.concurrency: int = self.options.concurrency or setup.cohort_size

    def idle_keys(self) -> dict[str, str]:
        idle = {"fraction": "method.concurrency replaces it"} if self.options.concurrency else {}
        if self.concurrency > (count := len(self.setup.participants)):
            idle["method.concurrency"] = f"only {count} clients train, and all of them are at work"
        if self.options.staleness != "polynomial":
            idle["method.power"] = "it is for method.staleness=polynomial"
        if self.setup.config.engine == "deploy":
            idle["eval.every"] = "real nodes score the last round only, so that none has to wait"
        return idle

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self.model)

    def held(self, weights: Tensors, start: Tensors) -> Tensors:
        """Return what to keep of the stacked `weights` that clients have trained from `start`."""
        return weights

    @abstractmethod
    def change(self, name: str, held: Tensor) -> Tensor:
        """Return the change of a trained weight that each reply asks for."""

    def damping(self, staleness: Tensor) -> Tensor:
        """Return the factor, from 0 to 1, by which each reply's change shrinks for its age."""
        if self.options.staleness == "hinge":
            return 1 / (_HINGE_SLOPE * (staleness - _HINGE_FROM).clamp(min=0) + 1)
        return (1 + staleness) ** -(self.options.power * (self.options.staleness == "polynomial"))

    def step(self, replies: Iterable[Replies], rate: float) -> None:
        """Move the model by `rate` times the plain mean of the damped changes, under the pieces."""
        mean = self.average(map(self._proposed, replies), self.model)
        trained = (name for name in self.averaged.trainable if name in mean and rate != 1)
        self.model = mean | {name: self.model[name].lerp(mean[name], rate) for name in trained}

    def _proposed(self, stack: Replies) -> Replies:
        """Return the model that each reply asks for, or under the plain mean only their sum."""
        config, counts = self.setup.config, stack.examples.sign()
        is_plain = type(self).average is Strategy.average and not (
            config.pieces or config.faults.clients
        )
        damping = self.damping(stack.scalars[STALENESS].double())
        proposed = replace(stack, arrays=dict(stack.arrays), scalars={"num-examples": counts})
        for name, weight in self.model.items():
            if not weight.is_floating_point():
                continue
            # A statistic moves towards the client's, since a stale change could make it negative.
            is_trained, held = name in self.averaged.trainable, stack.arrays[name]
            change = self.change(name, held) if is_trained else held - weight
            if is_plain:
                rows = change.reshape(len(change), -1)
                proposed.summed[name] = ((damping * counts).to(rows) @ rows).view(weight.shape)
            else:
                proposed.arrays[name] = torch.addcmul(weight, per_client(damping, held), change)
        return proposed
