"""Zeroth-order FAL (Yang et al., ICML 2026): the server averages, and keeps count of queries."""

from collections.abc import Iterable, Iterator

import torch

from fedlab.metrics import Metrics
from fedlab.payload import Replies
from fedlab.screening import require_scalars
from fedlab.setup import Setup
from strategies.fal import FAL

__all__ = ["FALZerothOrder"]


class FALZerothOrder(FAL):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.state = {"queries": torch.tensor(0)}

    def screen(self, replies: Replies) -> None:
        super().screen(replies)
        require_scalars(replies, "total/queries")

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        queries = [int(self.state["queries"])]

        def counted() -> Iterator[Replies]:
            for stack in replies:
                queries.append(int(stack.scalars["total/queries"].sum()))
                yield stack

        super().aggregate(counted())
        self.state = {"queries": torch.tensor(sum(queries))}
        return {"total_queries": sum(queries)}
