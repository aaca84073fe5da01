"""Clients that send a mean for each of their classes, and learn from the federation's means."""

import torch
from torch import Tensor

from fedlab.core.payload import Broadcast, Ragged, Tensors
from fedlab.method import prototypes
from fedlab.method.client import PersonalClient, Update
from fedlab.models.architecture import Architecture


class ClassMeansClient(PersonalClient):
    """Under secure sums, the server knows neither who holds a class nor a rare class's mean.

    So each client then keeps its own means. They choose among the server's, and fill its gaps.
    """

    needs_classes = True

    def width(self) -> int:
        """Return the length of one mean."""
        return prototypes.feature_width(self.setup)

    def idle_keys(self) -> dict[str, str]:
        return {key: why for key, why in super().idle_keys().items() if key != "aggregator.holders"}

    def initial_state(self, architecture: Architecture) -> Tensors:
        state, like, classes = (
            super().initial_state(architecture),
            self.setup.like,
            len(self.setup.classes),
        )
        if self.setup.config.sums_securely:
            state |= {
                "held": like.new_zeros(classes),
                "means": like.new_zeros(classes, self.width()),
            }
        return state

    def targets(self, received: Broadcast, state: Tensors) -> tuple[Tensor, Tensor]:
        """Return which classes have a target, [clients, classes], and the targets."""
        known, means = prototypes.unpack(received.personal, len(self.setup.classes))
        if not self.setup.config.sums_securely:
            return known, means
        return state["held"] > 0, torch.where(known[..., None], means, state["means"])

    def sending(self, means: dict[str, Ragged], scalars: Tensors, state: Tensors) -> Update:
        """Return the update with these means, which `prototypes.prototypes_of` has made."""
        if self.setup.config.sums_securely:
            held, values = prototypes.unpack(means, len(self.setup.classes))
            state = state | {"held": held.to(values), "means": values}
        return Update(scalars, ragged=means, state=state)
