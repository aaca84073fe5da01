"""FedProto's server (Tan et al., 2022): a class's global prototype is the mean of its holders'.

A class that nobody sent this round keeps its prototype. A client is sent only its own classes'.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from fedlab.methods import (
    Broadcast,
    Clients,
    Findings,
    Inspect,
    Metrics,
    Replies,
    Setup,
    Strategy,
    Tensors,
    only_sums,
    prototypes,
    require_layout,
)

__all__ = ["FedProto"]


class FedProto(Strategy):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        classes = len(setup.classes)
        self.state = {
            "prototypes": setup.like.new_zeros(classes, self.width()),
            "holds": setup.like.new_zeros(len(setup.clients), classes, dtype=torch.bool),
        }

    def width(self) -> int:
        return prototypes.feature_width(self.setup)

    def broadcast(self, clients: Clients) -> Broadcast:
        if self.setup.config.sums_securely:
            return Broadcast({"prototypes": self.state["prototypes"]})
        copies = self.state["prototypes"].expand(len(clients), -1, -1)
        return Broadcast(personal=prototypes.pack(self.state["holds"][clients], copies))

    def for_evaluation(self, clients: Clients) -> Broadcast:
        return self.broadcast(clients)

    def screen(self, replies: Replies) -> None:
        if self.setup.config.sums_securely:
            require_layout(replies.arrays, self._blank_sums())
        else:
            prototypes.screen(replies, self.state["prototypes"])

    def _blank_sums(self) -> Tensors:
        means = torch.zeros_like(self.state["prototypes"])
        return {"held": means[:, 0], "means": means}

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        if self.setup.config.sums_securely:
            mean = self.average(replies, self._blank_sums(), lambda stack: stack.scalars["clients"])
            holders = (mean["held"] * (count := self.total("clients"))).round()[:, None]
            self._update(mean["means"] * count, holders)
            return {}
        senders, held, sent = prototypes.gather(list(replies), len(self.setup.classes))
        self._update(sent.sum(0), held.sum(0)[:, None])
        self.state["holds"][senders] = held
        return {}

    def _update(self, sums: Tensor, holders: Tensor) -> None:
        means = sums / holders.clamp(min=1)
        self.state["prototypes"] = torch.where(holders > 0, means, self.state["prototypes"])

    def findings(self, inspect: Inspect) -> Findings:
        saved, text = dict(self.state), ", and which clients hold the class"
        if self.setup.config.sums_securely:
            saved, text = {"prototypes": self.state["prototypes"]}, ""
        return Findings(
            "Prototypes",
            f"prototypes.safetensors holds each class's prototype{text}. Unless "
            "method.predict=head, a saved model needs them to give these scores.",
            files={"prototypes.safetensors": saved},
        )
