"""The server's side of the messages: a request out, screened replies back."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedlab.errors import RunError
from fedlab.exchange import LATE, Request, Tally
from fedlab.flower import codec
from fedlab.payload import Replies, Tensors
from fedlab.setup import Setup

MESSAGE_TYPES = {"train": "train", "evaluate": "evaluate", "inspect": "query.inspect"}
_WAIT_FOR_NODES_SECONDS = 600


class Courier:
    tally: Tally  # of the latest request

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._nodes: dict[int, int] = {}  # by client
        # Each message tells a client its last accepted round, and so which state counts.
        self.accepted_rounds = np.zeros(len(setup.clients), np.int64)

    def write(self, request: Request, grid: Grid, config: ConfigRecord) -> list[Message]:
        self._find_nodes(grid)
        self.tally = Tally(request, self._setup)
        messages = []
        shared: Tensors | None = None
        for client in request.clients.tolist():
            broadcast = request.content(np.array([client]))
            if broadcast.shared is not shared:  # the same weights are serialised once
                shared, arrays = broadcast.shared, codec.pack(broadcast.shared)
            rounds = {
                "server-round": request.round,
                "accepted-round": int(self.accepted_rounds[client]),
            }
            content = RecordDict({"arrays": arrays, "config": ConfigRecord({**config, **rounds})})
            if broadcast.personal:
                content["ragged"] = codec.write_ragged(broadcast.personal)
            self.tally.bytes_down += codec.array_bytes(content)
            kind = MESSAGE_TYPES[request.task]
            messages.append(
                Message(content, self._nodes[client], kind, group_id=str(request.round))
            )
        return messages

    def read(self, messages: Iterable[Message]) -> Iterator[Replies]:
        """The accepted replies, in client order whatever their order of arrival."""
        tally = self.tally
        by_node = {message.metadata.src_node_id: message for message in messages}
        for client in tally.request.clients.tolist():
            message = by_node.get(self._nodes[client])
            if message is None or message.has_error():
                tally.fail([client], LATE if message is None else str(message.error.reason))
                continue
            tally.bytes_up += codec.array_bytes(message.content)
            reply = codec.read_reply(client, message.content, self._setup.config.device)
            if len(tally.admit(reply, reply.finite()).clients):
                yield reply
        tally.close()
        if tally.request.task == "train":
            self.accepted_rounds[tally.clients] = tally.request.round

    def _find_nodes(self, grid: Grid) -> None:
        """Asks each node which client it is: node ids differ from run to run, clients do not."""
        wanted = len(self._setup.clients)
        if len(self._nodes) == wanted:
            return
        patience = self._setup.config.round.deadline or _WAIT_FOR_NODES_SECONDS
        give_up = time.monotonic() + patience
        while len(nodes := list(grid.get_node_ids())) < wanted and time.monotonic() < give_up:
            time.sleep(0.1)
        questions = [Message(RecordDict(), node, "query.identity") for node in nodes]
        for reply in grid.send_and_receive(questions, timeout=_WAIT_FOR_NODES_SECONDS):
            if reply.has_content():
                identity: Any = reply.content["identity"]
                self._nodes[identity["client"]] = reply.metadata.src_node_id
        if sorted(self._nodes) != list(range(wanted)):
            raise RunError(
                f"The run needs nodes with partition-id 0 to {wanted - 1}, and "
                f"{len(self._nodes)} of {len(nodes)} nodes gave one."
            )
