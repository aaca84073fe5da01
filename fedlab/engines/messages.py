"""Simulated clients in a ClientApp, reached by real Flower messages.

A client's state travels with its messages, so any node can play any client, the number of nodes
changes no result, and the checkpoint is the same as on the local engine.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedlab.core.payload import Replies
from fedlab.data.federated import FederatedData
from fedlab.engines.base import Simulator
from fedlab.method.client import Client
from fedlab.nodes.handlers import serving
from fedlab.nodes.node import Node
from fedlab.wire import codec, courier
from fedlab.wire.courier import message_type
from fedlab.wire.exchange import Request, RoundStats
from fedlab.wire.grid import InProcessGrid


class MessageEngine(Simulator):
    def __init__(self, client: Client, data: FederatedData, grid: Grid | None = None) -> None:
        """Without a grid, the nodes live in this process."""
        super().__init__(client, data)
        self.paths = ["one client at a time (Flower messages)"] * len(self.setup.architectures)
        if grid is not None:
            self.grid = grid

    @cached_property
    def grid(self) -> Grid:
        node = Node(self.setup.config, self.data, given_client=self.client)
        return InProcessGrid(serving(node.answer), len(self.setup.clients), self.workers)

    def exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        stats, nodes = RoundStats(request, self.setup), sorted(self.grid.get_node_ids())
        contents, kind = courier.write(request, stats, {}), message_type(request.kind)
        messages = []
        for turn, (client, content) in enumerate(contents.items()):
            table, row = self.locate(np.array([client]))
            content.config_records["config"]["client"] = client
            content["state"] = codec.pack(
                {n: v[0] for n, v in self.states[table].read(row).items()}
            )
            node = nodes[turn % len(nodes)]
            messages.append(Message(content, node, kind, group_id=str(request.round)))
        received = self.grid.send_and_receive(messages, timeout=self.setup.config.real_deadline)
        replies = {reply.metadata.reply_to_message_id: reply for reply in received}
        answers = {
            client: courier.answer_in(reply)
            for client, message in zip(contents, messages)
            if (reply := replies.get(message.metadata.message_id))
        }
        return self._accept(answers, stats), stats

    def _accept(self, answers: dict[int, courier.Answer], stats: RoundStats) -> Iterator[Replies]:
        device = self.setup.config.device
        for reply in courier.read(courier.in_order(answers, stats.request), stats, device):
            answer, (table, row) = answers[int(reply.clients[0])], self.locate(reply.clients)
            assert isinstance(answer, RecordDict)
            changed = codec.read_tensors(answer, "state", device)
            self.states[table].write(row, {name: value[None] for name, value in changed.items()})
            yield reply
