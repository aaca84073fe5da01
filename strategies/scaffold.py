"""SCAFFOLD's server (Karimireddy et al., 2020), for clients of unequal size.

    w <- w + server_lr (mean of w_i - w);    c <- c + sum_i (n_i / n) (change of c_i)

So c stays the mean of all clients' c_i, by samples, whoever takes part.
"""

from collections.abc import Iterable, Iterator

import torch

from fedlab.config.schema import Positive, Section
from fedlab.errors import InputError
from fedlab.metrics import Metrics
from fedlab.payload import Broadcast, Clients, Replies, prefixed
from fedlab.pieces.vectors import trained_part
from fedlab.screening import require_layout
from fedlab.setup import Setup
from strategies.fedavg import FedAvg

__all__ = ["Scaffold"]


class Scaffold(FedAvg):
    class Options(Section):
        server_lr: Positive = 1.0

    def __init__(self, setup: Setup) -> None:
        if pieces := setup.config.pieces:
            raise InputError(
                f"{pieces[0]} does not go with method=scaffold, whose control variate must stay "
                "the exact mean of the clients'."
            )
        super().__init__(setup)
        trained = trained_part(self.model, self.averaged)
        self.state = prefixed("control", {name: torch.zeros_like(w) for name, w in trained.items()})

    def broadcast(self, clients: Clients) -> Broadcast:
        return Broadcast(self.model | self.state)

    def screen(self, replies: Replies) -> None:
        require_layout(replies.arrays, self.model | self.state)

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        control, total = dict(self.state), int(self.setup.sizes["train"].sum())

        def with_their_controls() -> Iterator[Replies]:
            for stack in replies:
                for name, c in control.items():
                    control[name] = c + torch.tensordot(
                        stack.examples.to(c) / total, stack.arrays[name], 1
                    )
                yield stack

        mean = self.average(with_their_controls(), self.model)
        trained = trained_part(self.model, self.averaged).items()
        self.model = mean | {
            name: w.lerp(mean[name], self.options.server_lr) for name, w in trained
        }
        self.state = control
        return {}
