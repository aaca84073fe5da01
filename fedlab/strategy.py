"""The server half of a method: a Flower strategy whose arithmetic works on stacked replies."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from logging import getLogger
from typing import Any, ClassVar

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy as FlowerStrategy

from fedlab.averaging import sum_ahead, weighted_mean
from fedlab.config.methods import options_for
from fedlab.config.schema import ClientPrivacy, Section
from fedlab.errors import RunError
from fedlab.exchange import Request, Tally
from fedlab.findings import Findings
from fedlab.flower import codec
from fedlab.flower.courier import Courier, answer_in
from fedlab.flower.handlers import message_type
from fedlab.flower.roster import Roster
from fedlab.metrics import (
    Metrics,
    client_means,
    evaluation_metrics,
    method_metrics,
    training_metrics,
)
from fedlab.payload import Broadcast, Clients, Replies, Tensors, finite_clients
from fedlab.pieces.combining import check_pieces
from fedlab.pieces.compression import Compressor, compressor_for
from fedlab.pieces.faults import staying
from fedlab.pieces.privacy import Privacy
from fedlab.pieces.robust import robust_mean
from fedlab.pieces.vectors import trained_part
from fedlab.randomness import Stream
from fedlab.screening import require_layout
from fedlab.setup import Setup

log = getLogger(__name__)
# Sends a broadcast to every client's `inspect`, and gives the replies that pass a screen.
Inspect = Callable[[Callable[[Clients], Broadcast], Callable[[Replies], None]], Iterator[Replies]]


class Strategy(FlowerStrategy):
    """A method writes `aggregate`, and `broadcast` if it sends anything but the global model."""

    Options: ClassVar[type[Section]] = Section  # this half's `method.*` keys
    needs_everyone: ClassVar[bool] = False  # if so, a round without some client stops the run
    averages: ClassVar[bool] = False  # if so, `aggregate` calls `average`, and the pieces apply
    # If so, the replies go to `average(replies, self.model)` untouched. It is not inherited.
    sums_ahead: ClassVar[bool] = False

    def __init__(self, setup: Setup) -> None:
        if self.needs_everyone:
            setup.require_everyone()
        check_pieces(setup, averages=self.averages, needs_everyone=self.needs_everyone)
        self.setup, private = setup, setup.config.privacy
        self.client_metric = "accuracy" if setup.classes else "loss"  # each client's, by `assess`
        self.averaged = setup.architectures[0]  # whose weights `average` is given
        self.privacy = Privacy(setup, private) if isinstance(private, ClientPrivacy) else None
        setup.notes.extend(self.privacy.notes() if self.privacy else [])
        self.options: Any = options_for(self.Options, setup.config.method)
        # All that the server remembers. A checkpoint holds these two and nothing else of it.
        self.model: Tensors = {}  # the global model, if the method has one
        self.state: Tensors = {}
        self._sums_ahead = vars(type(self)).get("sums_ahead") and not setup.config.pieces
        self._round = self._averages_taken = 0
        self._skipped = False  # the round had too few replies for the aggregator
        self._compressor: Compressor | None = None
        self._roster: Roster | None = None
        self._last_arrays: ArrayRecord | None = None

    def sample(self, server_round: int) -> Clients:
        """The round's clients: a uniform draw without replacement."""
        clients, size = len(self.setup.clients), self.setup.cohort_size
        return Stream.of(self.setup.config.seed, server_round).child("cohort").subset(clients, size)

    def broadcast(self, clients: Clients) -> Broadcast:
        return Broadcast(self.model)

    def screen(self, replies: Replies) -> None:
        """Raises Refused for training replies that `aggregate` could not take."""
        named = {name: value for name, value in replies.arrays.items() if name in self.model}
        require_layout(named, {name: self.model[name] for name in named})

    @abstractmethod
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        """Updates the server from the round's replies, and returns metrics of its own.

        The replies arrive while clients still run: read them all before changing anything.
        """

    def average(self, replies: Iterable[Replies], current: Tensors) -> Tensors:
        """The clients' weights as one, by the run's aggregator and privacy. Once per round."""
        self._averages_taken += 1
        if self.privacy:
            return self.privacy.mean(replies, current, self.averaged, self._round)
        if self.setup.config.aggregator.name != "mean":
            robust = robust_mean(self.setup.config.aggregator, replies, current)
            self._skipped = robust is None
            return current if robust is None else robust
        return weighted_mean(replies, current)

    def for_evaluation(self, clients: Clients) -> Broadcast:
        return Broadcast(self.model)

    def start_from(self, weights: Tensors) -> None:
        """Replaces the global model."""
        self.model = weights

    def saved_model(self) -> Tensors:
        """The content of model.safetensors."""
        return self.setup.architectures[0].state_dict(self.model)

    def comparable(self) -> Tensors:
        """What the distance between two runs is measured on; if empty, the personal models."""
        return self.model

    def assess(self, tally: Tally) -> tuple[Metrics, list[float | None]]:
        """The scores of an evaluation, and each client's own."""
        own = "test/correct" if self.client_metric == "accuracy" else "test/loss"
        return evaluation_metrics(tally), client_means(tally, own, len(self.setup.clients))

    def curves(self) -> dict[str, list[str]]:
        """Further charts for the report: a title, and the metrics to draw over the rounds."""
        return {}

    def findings(self, inspect: Inspect) -> Findings | None:
        """The method's own results."""
        return None

    def training_request(self, server_round: int) -> Request:
        config = self.setup.config
        sampled = (self.privacy or self).sample(server_round)
        clients = staying(self.setup, server_round, sampled)
        # A simulated dropout is the subject of a study, and no reason to stop it.
        quorum = min(self.quorum, len(clients))
        if config.compression.name != "none" and len(clients):
            start = trained_part(self.broadcast(clients[:1]).shared, self.averaged)
            self._compressor = compressor_for(config.compression, start)
        dropped = len(sampled) - len(clients)
        return Request(
            "train", server_round, clients, self.broadcast, quorum, self._screen, dropped
        )

    def _screen(self, replies: Replies) -> None:
        self.screen(self._compressor.screened(replies) if self._compressor else replies)
        if self._sums_ahead:
            sum_ahead(replies, self.model)

    def evaluation_request(self, server_round: int) -> Request:
        everyone = np.arange(len(self.setup.clients))
        return Request("evaluate", server_round, everyone, self.for_evaluation, self.quorum)

    @property
    def quorum(self) -> int:
        return len(self.setup.clients) if self.needs_everyone else self.setup.config.round.quorum

    @torch.no_grad()
    def conclude(self, replies: Iterator[Replies], tally: Tally) -> Metrics:
        """The server's side of a training round, on every engine."""
        self._round, self._averages_taken = tally.request.round, 0
        self._skipped = self.setup.config.aggregator.name != "mean"  # until it has its replies
        own_metrics: Metrics = {}
        if len(tally.request.clients) or self.privacy:  # the noise also hides an empty round
            unpacked = map(self._compressor.unpack, replies) if self._compressor else replies
            own_metrics |= method_metrics(self.aggregate(unpacked))
            self._require_one_average()
        own_metrics |= {"skipped_rounds": 1} if self._skipped else {}
        list(replies)  # a strategy that needs no reply still lets every client train
        own_metrics |= self.privacy.spent(self._round) if self.privacy else {}
        for name, value in (self.model | self.state | own_metrics).items():
            if not finite_clients(1, {name: torch.as_tensor(value)}):
                raise RunError(
                    f"Round {tally.request.round}: the run diverged; {name} is not finite."
                )
        return training_metrics(tally) | own_metrics

    def _require_one_average(self) -> None:
        """Or the run would report an aggregator or an epsilon that it never applied."""
        config = self.setup.config
        if (self.privacy or config.aggregator.name != "mean") and self._averages_taken != 1:
            raise RunError(
                f"With {config.pieces[0]}, aggregate should call self.average once. It did so "
                f"{self._averages_taken} times."
            )

    # Flower's interface, through which `start` runs the method in any ServerApp.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._adopt(arrays)
        return self._write(self.training_request(server_round), grid, config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        metrics = self.conclude(self._read(replies), self._tally)
        self._last_arrays = codec.pack(self.model)
        return self._last_arrays, MetricRecord({**metrics})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._adopt(arrays)
        if not self.setup.config.evaluates_after(server_round):
            return []
        return self._write(self.evaluation_request(server_round), grid, config)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        if not self.setup.config.evaluates_after(server_round):
            return None
        list(self._read(replies))
        return MetricRecord({**self.assess(self._tally)[0]})

    def summary(self) -> None:
        log.info("%s with %r", type(self).__name__, self.options)

    def use_nodes(self, roster: Roster) -> None:
        """For Flower's interface: the nodes, if they have been asked who they are already."""
        descriptions = roster.gather()
        if len(descriptions) != len(self.setup.clients):
            raise RunError(f"{len(descriptions)} nodes for {len(self.setup.clients)} clients.")
        self._roster = roster
        self._courier = Courier(self.setup, [each.fingerprint for each in descriptions])

    def _write(self, request: Request, grid: Grid, config: ConfigRecord) -> list[Message]:
        if self._roster is None:
            self.use_nodes(Roster(grid, self.setup.config))
        assert self._roster is not None
        self._roster.refresh()
        contents, self._tally = self._courier.write(request, config)
        nodes, kind = self._roster.nodes, message_type(request.task)
        return [
            Message(content, nodes[client], kind, group_id=str(request.round))
            for client, content in contents.items()
        ]

    def _read(self, replies: Iterable[Message]) -> Iterator[Replies]:
        assert self._roster is not None
        by_node = {reply.metadata.src_node_id: answer_in(reply) for reply in replies}
        answers = {c: by_node[node] for c, node in self._roster.nodes.items() if node in by_node}
        return self._courier.read(answers, self._tally)

    def _adopt(self, arrays: ArrayRecord) -> None:
        """Takes over weights that came from the caller and not from the last aggregation."""
        if self.model and arrays and arrays is not self._last_arrays:
            given = codec.unpack(arrays, self.setup.config.device)
            self.start_from({name: given[name].to(w.dtype) for name, w in self.model.items()})
            self._last_arrays = arrays
