"""The baseline without federation: the server sends nothing and learns nothing."""

from collections.abc import Iterable

from fedlab.methods import (
    Metrics,
    Replies,
    Strategy,
    only_sums,
)

__all__ = ["Local"]


class Local(Strategy):
    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        return {}
