"""The baseline without privacy: what one model learns from all clients' samples together."""

from collections.abc import Iterable

import numpy as np

from fedlab.methods import Clients, Metrics, Replies, Setup, Strategy

__all__ = ["Pooled"]


class Pooled(Strategy):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.start_from(setup.shared_weights())

    def sample(self, server_round: int) -> Clients:
        return np.array([0])  # which holds them all

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        for reply in replies:
            self.model = {name: weight[0] for name, weight in reply.arrays.items()}
        return {}
