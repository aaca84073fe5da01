"""A Flower Grid whose nodes live in this process."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from copy import copy, deepcopy
from functools import partial
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.serverapp import Grid

from fedlab.core.workers import Workers
from fedlab.support.errors import describe
from fedlab.wire import private

log = logging.getLogger(__name__)


class InProcessGrid(Grid):
    """Delivers real messages to `nodes` copies of any ClientApp, each with its own context.

    Without `workers`, nodes run in the caller's thread, one after another, and none is ever late.
    """

    def __init__(
        self,
        app: Callable[[Message, Context], Message],
        nodes: int,
        workers: Workers | None = None,
        run_config: dict[str, Any] | None = None,
    ) -> None:
        self._app, self._workers = app, workers
        self._run = private.begin_run(1)
        self._message_ids = itertools.count(1)
        self._replies: dict[str, Message] = {}
        self.contexts = {
            node: Context(
                run_id=self._run.run_id,
                node_id=node,
                node_config={"partition-id": index, "num-partitions": nodes},
                state=RecordDict(),
                run_config=dict(run_config or {}),
            )
            for index, node in zip(range(nodes), itertools.count(private.SERVER_NODE_ID + 1))
        }

    def set_run(self, run: private.Run) -> None:
        self._run = run

    @property
    def run(self) -> private.Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return self._push(list(messages), None)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(id) for id in message_ids if id in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self._push(list(messages), timeout))

    def _push(self, messages: list[Message], timeout: float | None) -> list[str]:
        for message in messages:
            if message.metadata.dst_node_id not in self.contexts:
                raise ValueError(f"There is no node {message.metadata.dst_node_id}.")
            private.set_message_id(message, str(next(self._message_ids)))
        outcomes = self._outcomes(messages, timeout)
        for message, outcome in zip(messages, outcomes, strict=True):
            if outcome is not None:
                reply, context = outcome
                self._replies[message.metadata.message_id] = reply
                self.contexts[context.node_id] = context
        return [message.metadata.message_id for message in messages]

    def _outcomes(self, messages: list[Message], timeout: float | None) -> Iterator[Any]:
        """Yield each message's reply and context, or None if it comes too late."""
        tasks = [partial(self._deliver, message) for message in messages]
        distinct = len({message.metadata.dst_node_id for message in messages}) == len(messages)
        if self._workers and distinct:
            return self._workers.run(tasks, timeout)
        return (task() for task in tasks)  # a node takes its messages one after another

    def _deliver(self, message: Message) -> tuple[Message, Context]:
        # Copies, as a real transport makes: recipients share the sender's records, and a node
        # that fails or runs late must not change its context. The payload bytes stay shared.
        before = self.contexts[message.metadata.dst_node_id]
        context = copy(before)
        context.state = deepcopy(before.state)
        try:
            reply = self._app(deepcopy(message), context)
            if not isinstance(reply, Message):
                raise TypeError(f"the ClientApp returned {type(reply).__name__}, not a Message")
            return deepcopy(reply), context
        except Exception as error:
            log.debug("Node %d raised", context.node_id, exc_info=True)
            return Message(Error(private.CLIENT_RAISED, describe(error)), reply_to=message), before
