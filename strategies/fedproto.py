"""FedProto's server (Tan et al., 2022): a class's global prototype is the mean of its holders'.

A class that nobody sent this round keeps its prototype. A client is sent only its own classes'.
Under secure sums the server does not know those, and sends all that enough clients hold.
"""

import textwrap
from collections.abc import Iterable

import torch

from fedlab.methods import (
    Broadcast,
    Clients,
    Findings,
    Inspect,
    Metrics,
    Replies,
    Setup,
    Strategy,
    only_sums,
    prototypes,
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
        copies = self.state["prototypes"].expand(len(clients), -1, -1)
        return Broadcast(personal=prototypes.pack(self.state["holds"][clients], copies))

    def for_evaluation(self, clients: Clients) -> Broadcast:
        return self.broadcast(clients)

    def screen(self, replies: Replies) -> None:
        prototypes.screen(replies, self.state["prototypes"])

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        if not (stacks := list(replies)):
            return {}
        senders, held, sent = prototypes.gather(stacks, len(self.setup.classes))
        holders = held.sum(0)[:, None]
        means = sent.sum(0) / holders.clamp(min=1)
        self.state["prototypes"] = torch.where(holders > 0, means, self.state["prototypes"])
        if self.setup.config.sums_securely:
            self.state["holds"] |= held
            return {"shared_classes": int(held.sum())}
        self.state["holds"][senders] = held
        return {}

    def findings(self, inspect: Inspect) -> Findings:
        files, who = self.state, "which clients hold the class"
        if self.setup.config.sums_securely:
            files = {"prototypes": files["prototypes"], "shared": files["holds"][0]}
            who = "whether it was shared"
        return Findings(
            "Prototypes",
            f"prototypes.safetensors holds each class's prototype, and {who}. "
            "Unless method.predict=head, a saved model needs them to give these scores.",
            files={"prototypes.safetensors": files},
            notes=self.notes(),
        )

    def notes(self) -> list[str]:
        is_shared = self.state["holds"][0].tolist()
        rare = [name for name, shared in zip(self.setup.classes, is_shared) if not shared]
        note = (
            f"For {len(rare)} of the {len(is_shared)} classes, no round had enough holders for a "
            "secure sum, so each holder had only its own mean. See aggregator.holders. The "
            f"classes are: {textwrap.shorten(', '.join(rare), 200)}."
        )
        return [note] if rare and self.setup.config.sums_securely else []
