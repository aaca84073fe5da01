"""The baseline without federation: the server sends nothing and learns nothing."""

from collections.abc import Iterable

from fedlab.methods import (
    Metrics,
    Replies,
    Strategy,
)

__all__ = ["Local"]


class Local(Strategy):
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        return {}
