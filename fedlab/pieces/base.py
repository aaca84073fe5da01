"""The two places at which a piece joins a round: a client's upload, and the server's average."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar

from torch import Tensor

from fedlab.config.schema import Choice
from fedlab.core.metrics import Metrics
from fedlab.core.payload import Clients, Replies, Tensors
from fedlab.core.randomness import Stream
from fedlab.models.architecture import Architecture
from fedlab.setup import Setup

Weigh = Callable[[Replies], Tensor]  # each client's weight in an average


class UploadTransform:
    """Changes what clients send in one round. Several apply in order, and are undone in reverse."""

    def encode(self, arrays: Tensors, clients: Clients, rng: Stream) -> Tensors:
        """On the clients: return what travels in place of their stacked `arrays`."""
        return arrays

    def encode_with_feedback(
        self, arrays: Tensors, clients: Clients, rng: Stream, unsent: Tensors
    ) -> Tensors:
        """The same. A lossy transform first adds `unsent`, and leaves in it what it has lost."""
        return self.encode(arrays, clients, rng)

    def screened(self, replies: Replies) -> Replies:
        """On the server: raise Refused, or return replies of the layout that `decode` gives."""
        return replies

    def decode(self, replies: Replies) -> Replies:
        return replies


class Aggregator(ABC):
    """Turns the clients' tensors into one. A run has one aggregator, on the server."""

    takes_weights: ClassVar[bool] = False  # otherwise every client counts the same
    hides_absence: ClassVar[bool] = False  # if so, it runs even in a round without a client

    def __init__(self) -> None:
        self.state: Tensors = {}  # a checkpoint holds it

    @abstractmethod
    def combine(
        self, replies: Iterable[Replies], current: Tensors, weigh: Weigh | None, server_round: int
    ) -> Tensors | None:
        """Return new values for the tensors named in `current`, or None if replies are too few."""

    def sample(self, server_round: int) -> Clients | None:
        """Return the round's clients, if the aggregator and not the method must choose them."""
        return None

    def metrics(self, rounds: int) -> Metrics:
        return {}


class Piece(Choice):
    """The keys of a choice of `aggregator`, `privacy` or `compression`. This base does nothing."""

    def aggregator(self, setup: Setup, averaged: Architecture) -> Aggregator | None:
        """Return the aggregator that replaces the mean. Raise InputError if it cannot work."""
        return None

    def upload(self, start: Tensors) -> UploadTransform | None:
        """Return the transform for a round that begins at the trained weights `start`."""
        return None

    def require_fit(self, setup: Setup) -> None:
        """Raise InputError if the piece cannot work in this run."""

    def notes(self, setup: Setup) -> list[str]:
        return []
