"""The server half of a method."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Protocol, TypeVar

from fedlab.config.schema import Section, options_for
from fedlab.core.findings import Findings
from fedlab.core.metrics import Metrics
from fedlab.core.payload import Broadcast, Clients, Replies, Tensors
from fedlab.core.randomness import Stream
from fedlab.core.screening import require_layout
from fedlab.method.flower_interface import FlowerInterface
from fedlab.pieces.base import Weigh
from fedlab.setup import Setup
from fedlab.tasks.pooling import client_scores, pooled_scores
from fedlab.tasks.totals import Totals

# Sends a broadcast to every client's `inspect`, and gives the replies that pass a screen.
Inspect = Callable[[Callable[[Clients], Broadcast], Callable[[Replies], None]], Iterator[Replies]]
Function = TypeVar("Function")


class Driver(Protocol):
    """What a strategy asks of the object that runs its rounds."""

    def average(
        self, replies: Iterable[Replies], current: Tensors, weigh: Weigh | None
    ) -> Tensors: ...

    def total(self, scalar: str) -> float: ...

    @property
    def round(self) -> int: ...

    score: Callable[[Tensors], Metrics]


def sums_ahead(function: Function) -> Function:
    """Mark an `aggregate` that passes the replies unread to `self.average(replies, self.model)`.

    Each stack is then summed where it has trained, which is faster. FedAvg's `train` has the mark
    too, since it only fits a copy of the global model under `self.local_objective`: then the
    kernels form the sum themselves. An override of a marked function is not marked.
    """
    vars(function)["sums_ahead"] = function  # not True, which functools.wraps would pass on
    return function


def only_sums(function: Function) -> Function:
    """Mark an `aggregate` that reads the replies by `self.average` and `self.total` alone.

    It can then run under aggregator=secure, where it gets one reply for all clients: the mean of
    their arrays by `Client.weighted_by`, and the sums of their scalars. `sums_ahead` implies this.
    """
    vars(function)["only_sums"] = function
    return function


def takes_only_sums(strategy: type["Strategy"]) -> bool:
    aggregate = strategy.aggregate
    has_mark = is_marked(aggregate) or getattr(aggregate, "only_sums", None) is aggregate
    return has_mark and strategy.average is Strategy.average


def is_marked(function: object) -> bool:
    return getattr(function, "sums_ahead", None) is function


class Strategy(FlowerInterface):
    """A method's hooks on the server. Only `aggregate` must be written.

    Args:
        setup: What the server and every client know about the run. Its config is `setup.config`.

    A checkpoint holds `model` and `state`, so all that the server remembers belongs in those two.
    """

    Options: ClassVar[type[Section]] = Section  # this half's `method.*` keys
    needs_everyone: ClassVar[bool] = False  # if so, a round without some client stops the run
    averages: ClassVar[bool] = False  # if so, `aggregate` calls `average`, and the pieces apply
    mixes_ranks: ClassVar[bool] = False  # whether model.lora may be a list
    # For the method's own val_* metrics, so that `compare --select` knows which end is best.
    higher_is_better: ClassVar[dict[str, bool]] = {}
    _driver: Driver

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.options: Any = options_for(self.Options, setup.config.method)
        self.averaged = setup.architectures[0]  # whose weights `average` is given
        self.model: Tensors = {}  # the global model, if the method has one
        self.state: Tensors = {}

    def sample(self, server_round: int) -> Clients:
        """Return the round's clients. By default they are a uniform draw without replacement."""
        clients, rng = self.setup.participants, Stream.of(self.setup.config.seed, server_round)
        return clients[rng.child("cohort").subset(len(clients), self.setup.cohort_size)]

    def broadcast(self, clients: Clients) -> Broadcast:
        """Return what a stack of clients is sent for training."""
        return Broadcast(self.model)

    def screen(self, replies: Replies) -> None:
        """Raise for training replies that `aggregate` could not take. They are then left out."""
        named = {name: value for name, value in replies.arrays.items() if name in self.model}
        require_layout(named, {name: self.model[name] for name in named})

    @abstractmethod
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        """Update the server from the round's replies, and return any metrics of its own.

        The replies arrive while clients still run, so read them all before changing anything.
        """

    def average(
        self, replies: Iterable[Replies], current: Tensors, weigh: Weigh | None = None
    ) -> Tensors:
        """Return the clients' mean of each tensor in `current`, under the run's pieces.

        Clients count by their samples, or by `weigh(stack)`, which returns a number for each.
        Call it once per round. If the replies are too few to average, it does not return: the
        rest of `aggregate` is skipped, and the server stays as it was.
        """
        return self._driver.average(replies, current, weigh)

    def total(self, scalar: str) -> float:
        """Return the sum of a scalar, such as "num-examples", over the replies read so far."""
        return self._driver.total(scalar)

    def score(self, weights: Tensors) -> Metrics:
        """Return the pooled scores of another global model. It is for `findings`.

        There are none under aggregator=secure, where a node adds to one such sum in a round,
        and none under privacy.score_noise, where each would cost privacy.
        """
        return self._driver.score(weights)

    @property
    def rng(self) -> Stream:
        """The server's random numbers for the round that `aggregate` concludes."""
        return Stream.of(self.setup.config.seed, self._driver.round).child("server")

    def for_evaluation(self, clients: Clients) -> Broadcast:
        """Return what a stack of clients is sent for scoring."""
        return Broadcast(self.model)

    def start_from(self, weights: Tensors) -> None:
        """Replace the global model."""
        self.model = weights

    def assess(self, totals: Totals) -> tuple[Metrics, list[float | None]]:
        """Return the pooled scores of an evaluation, and each client's own score."""
        task = self.setup.task
        return pooled_scores(task, totals), client_scores(task, totals, len(self.setup.clients))

    def saved_model(self) -> Tensors:
        """Return the content of model.safetensors."""
        return self.setup.architectures[0].state_dict(self.model)

    def comparable(self) -> Tensors:
        """Return what the distance between two runs is measured on, if not the personal models."""
        return self.model

    def curves(self) -> dict[str, list[str]]:
        """Return further charts for the report: for each title, the metrics to draw."""
        return {}

    def findings(self, inspect: Inspect) -> Findings | None:
        """Return the method's own results, for the report and the run folder."""
        return None
