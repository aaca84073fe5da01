"""Simulated clients in a ClientApp, reached by real Flower messages.

A client's state travels with its messages, so any node can play any client, the number of nodes
changes no result, and the checkpoint is the same as on the local engine.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedlab.client import Client
from fedlab.data.federated import FederatedData
from fedlab.engines.base import Simulator
from fedlab.exchange import Request, Tally
from fedlab.flower import codec, courier
from fedlab.flower.grid import InProcessGrid
from fedlab.flower.handlers import message_type, serving
from fedlab.flower.node import Node
from fedlab.payload import Replies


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
        return InProcessGrid(serving(lambda *_: node), len(self.setup.clients), self.workers)

    def exchange(self, request: Request) -> tuple[Iterator[Replies], Tally]:
        tally, nodes = Tally(request, self.setup), sorted(self.grid.get_node_ids())
        contents, kind = courier.write(request, tally, {}), message_type(request.task)
        messages = []
        for turn, (client, content) in enumerate(contents.items()):
            table, row = self.locate(np.array([client]))
            content.config_records["config"]["client"] = client
            content["state"] = codec.pack(
                {n: v[0] for n, v in self.states[table].read(row).items()}
            )
            node = nodes[turn % len(nodes)]
            messages.append(Message(content, node, kind, group_id=str(request.round)))
        replies = {reply.metadata.reply_to_message_id: reply for reply in self.deliver(messages)}
        answers = {
            client: courier.answer_in(reply)
            for client, message in zip(contents, messages)
            if (reply := replies.get(message.metadata.message_id))
        }
        return self._accept(answers, tally), tally

    def deliver(self, messages: list[Message]) -> list[Message]:
        return list(self.grid.send_and_receive(messages, timeout=self.setup.config.round.deadline))

    def _accept(self, answers: dict[int, courier.Answer], tally: Tally) -> Iterator[Replies]:
        device = self.setup.config.device
        for reply in courier.read(answers, tally, device):
            answer, (table, row) = answers[int(reply.clients[0])], self.locate(reply.clients)
            assert isinstance(answer, RecordDict)
            changed = codec.read_tensors(answer, "state", device)
            self.states[table].write(row, {name: value[None] for name, value in changed.items()})
            yield reply
