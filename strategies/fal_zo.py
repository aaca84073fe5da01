"""Zeroth-order FAL (Yang et al., ICML 2026): the server averages, and keeps count of queries."""

from collections.abc import Iterable

import torch

from fedlab.core.screening import require_scalars
from fedlab.methods import Metrics, Replies, Setup, only_sums
from strategies.fal import FAL

__all__ = ["FALZerothOrder"]


class FALZerothOrder(FAL):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.state = {"queries": torch.tensor(0)}

    def screen(self, replies: Replies) -> None:
        super().screen(replies)
        require_scalars(replies, "total/queries")

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        try:
            super().aggregate(replies)
        finally:  # the queries were made, even if the round is skipped
            self.state = {"queries": self.state["queries"] + int(self.total("total/queries"))}
        return {"total_queries": int(self.state["queries"])}
