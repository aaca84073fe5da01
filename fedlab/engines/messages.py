"""Every client in a ClientApp, reached by real Flower messages through the in-process grid."""

from collections.abc import Iterator

from flwr.app import ConfigRecord, Context

from fedlab.client import Client
from fedlab.data.federated import FederatedData
from fedlab.engines.base import Engine
from fedlab.exchange import Request, Tally
from fedlab.flower import node_state
from fedlab.flower.client_app import client_app
from fedlab.flower.courier import Courier
from fedlab.flower.grid import InProcessGrid
from fedlab.payload import Replies, Tensors
from fedlab.workers import Workers


class MessageEngine(Engine):
    def __init__(self, client: Client, data: FederatedData, workers: Workers) -> None:
        super().__init__(client, data, workers)
        self._grid = InProcessGrid(client_app(client, data), len(self.setup.clients), workers)
        self._courier = Courier(self.setup)
        self.paths = ["one client at a time (Flower messages)"] * len(self.setup.architectures)

    def exchange(self, request: Request) -> tuple[Iterator[Replies], Tally]:
        messages = self._courier.write(request, self._grid, ConfigRecord())
        replies = self._grid.send_and_receive(messages, timeout=self.setup.config.round.deadline)
        return self._courier.read(replies), self._courier.tally

    def states(self) -> list[Tensors]:
        tables = self.initial_states()
        for client, context, table, row in self._nodes(tables):
            node_state.settle(context, int(self._courier.accepted_rounds[client]))
            for name, value in (node_state.read(context, self.setup.config.device) or {}).items():
                table[name][row] = value
        return tables

    def restore(self, states: list[Tensors]) -> None:
        for _, context, table, row in self._nodes(states):
            node_state.restore(context, {name: values[row] for name, values in table.items()})

    def _nodes(self, tables: list[Tensors]) -> Iterator[tuple[int, Context, Tensors, int]]:
        contexts = list(self._grid.contexts.values())
        for kind, table in enumerate(tables):
            for row, client in enumerate(self.setup.clients_of(kind)):
                yield client, contexts[client], table, row
