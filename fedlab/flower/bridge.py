"""Runs a strategy's rounds through Flower's own interface, in any ServerApp."""

import logging
from collections.abc import Iterable, Iterator

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy as FlowerStrategy

from fedlab.core.payload import Replies
from fedlab.rounds.server import Server
from fedlab.support.errors import InputError
from fedlab.wire import codec
from fedlab.wire.courier import Courier, answer_in, in_order, message_type
from fedlab.wire.exchange import Request
from fedlab.wire.roster import Roster

log = logging.getLogger(__name__)


class Bridge(FlowerStrategy):
    """Attaches itself to the server's strategy, whose `start` then runs on the nodes."""

    def __init__(self, server: Server, roster: Roster) -> None:
        self._server, self._strategy, self._roster = server, server.strategy, roster
        self._courier = Courier(server.setup, [each.fingerprint for each in roster.gather()])
        self._last_arrays: ArrayRecord | None = None
        self._strategy._bridge = self

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._adopt(arrays)
        return self._write(self._server.training_request(server_round), config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        metrics, model = (
            self._server.conclude(self._read(replies), self._stats),
            self._strategy.model,
        )
        self._last_arrays = codec.pack(model and self._strategy.averaged.frozen | model)
        return self._last_arrays, MetricRecord({**metrics})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._adopt(arrays)
        if not self._server.setup.config.evaluates_after(server_round):
            return []
        return self._write(self._server.evaluation_request(server_round), config)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        if not self._server.setup.config.evaluates_after(server_round):
            return None
        list(self._read(replies))
        return MetricRecord({**self._server.assess(self._stats)[0]})

    def summary(self) -> None:
        log.info("%s with %r", type(self._strategy).__name__, self._strategy.options)

    def _write(self, request: Request, config: ConfigRecord) -> list[Message]:
        self._roster.refresh()
        contents, self._stats = self._courier.write(request, config)
        nodes, kind = self._roster.nodes, message_type(request.kind)
        return [
            Message(content, nodes[client], kind, group_id=str(request.round))
            for client, content in contents.items()
        ]

    def _read(self, replies: Iterable[Message]) -> Iterator[Replies]:
        by_node = {reply.metadata.src_node_id: answer_in(reply) for reply in replies}
        answers = {c: by_node[node] for c, node in self._roster.nodes.items() if node in by_node}
        return self._courier.read(in_order(answers, self._stats.request), self._stats)

    def _adopt(self, arrays: ArrayRecord) -> None:
        """Take over weights that came from the caller, and not from the last aggregation."""
        model = self._strategy.model
        if not model or not arrays or arrays is self._last_arrays:
            return
        given = codec.unpack(arrays, self._server.setup.config.device)
        for name, weight in self._strategy.averaged.frozen.items():
            if not torch.allclose(given.get(name, weight).to(weight), weight):
                raise InputError(
                    f"The arrays hold other values for {name}, which is frozen and is never sent. "
                    "Load frozen weights in the function that builds the model."
                )
        self._strategy.start_from({name: given[name].to(w.dtype) for name, w in model.items()})
        self._last_arrays = arrays
