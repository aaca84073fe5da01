"""Gets one answer from each client, over a network on which nodes and messages get lost.

Flower reports a message as lost only if its node stays away. But a SuperNode answers in order, so
a ping that overtakes the work shows that the work was lost, and it is sent again.
"""

import logging
import time
from collections import Counter, deque

import numpy as np
from flwr.app import Message, RecordDict

from fedlab.core.payload import Broadcast
from fedlab.setup import Setup
from fedlab.support.errors import InputError, RunError, listing
from fedlab.wire import private, roster
from fedlab.wire.courier import Answer, Answers, Courier, answer_in, message_type
from fedlab.wire.exchange import LATE, Request
from fedlab.wire.folding import fold
from fedlab.wire.roster import Roster, by_reason

log = logging.getLogger(__name__)
DEFAULT_DEADLINE_SECONDS = 3600.0
PING_AFTER_SECONDS = 30.0
ROLL_CALL_SECONDS = 1.0
_MOST_SENDS = 5
OFFLINE = "offline"


def require_agreement(setup: Setup, nodes: Roster) -> None:
    """Have nodes hold their files and frozen weights against a run's terms before it begins."""
    if not (setup.config.data_is_on_nodes or setup.frozen_sketch):
        return
    everyone, wait = np.arange(len(setup.clients)), setup.config.deploy.wait
    request = Request("agree", 0, everyone, lambda _: Broadcast(), len(everyone))
    courier = Courier(
        setup, [nodes.descriptions[client].fingerprint for client in everyone.tolist()]
    )
    answers = Delivery(nodes, request, courier.write(request, {})[0]).complete(None, wait)
    if failed := [(setup.clients[c], a) for c, a in answers if isinstance(a, str)]:
        is_absence = all(reason in (LATE, OFFLINE) for _, reason in failed)
        raise (RunError if is_absence else InputError)(
            f"{len(failed)} of {len(everyone)} nodes cannot take part. {by_reason(failed)}"
        )


class Delivery:
    def __init__(self, nodes: Roster, request: Request, contents: dict[int, RecordDict]) -> None:
        self._roster, self._request, self._contents = nodes, request, contents
        self._answers: dict[int, Answer] = {}
        self._work: dict[str, int] = {}  # every message sent: a late first one is still good
        self._pings: dict[str, tuple[int, int]] = {}  # the client, and which of its sends
        self._with_node: dict[int, int] = {}  # by client, while its message is under way
        self._last_contact: dict[int, float] = {}
        self._sends = Counter[int]()

    def complete(self, deadline: float | None, wait: float) -> Answers:
        """Yield each client's answer as soon as it and those before it have come.

        Ends at the deadline, or when only offline clients are left: at once if there is a quorum,
        and otherwise once they have had `wait` seconds to come back.
        """
        order = deque(sorted(self._contents))
        end = time.monotonic() + (deadline or DEFAULT_DEADLINE_SECONDS)
        online, roll_called, stalled_since = set[int](), -ROLL_CALL_SECONDS, None
        while (waiting := self._contents.keys() - self._answers.keys()) and time.monotonic() < end:
            if (now := time.monotonic()) - roll_called >= ROLL_CALL_SECONDS:
                online, roll_called = self._roster.refresh(), now
                self._send(sorted(waiting & online), end - now)
            self._receive()
            while order and order[0] in self._answers:
                yield order[0], self._answers[order.popleft()]
            if waiting & online or self._roster.waiting:
                stalled_since = None
            elif not (needed := self._shortfall(len(waiting))) and not self._may_be_new(waiting):
                break
            elif stalled_since is None:
                stalled_since = now
                if needed and not self._roster.expects_news:
                    log.warning("Round %d waits for %s.", self._request.round, self._names(waiting))
            elif now - stalled_since > wait:
                break
            if len(self._answers) < len(self._contents):
                time.sleep(roster.POLL_SECONDS)
        self._receive()  # what has come while the caller was reading
        for client in order:
            yield client, self._answers.get(client, LATE if client in online else OFFLINE)

    def advance(self, online: set[int], seconds_left: float) -> dict[int, Answer]:
        """Send what is due, take what has come, and return the answers so far. It never waits."""
        self._send(sorted((self._contents.keys() - self._answers.keys()) & online), seconds_left)
        self._receive()
        return self._answers

    def _shortfall(self, waiting: int) -> bool:
        """Whether the quorum is not met, and still could be."""
        replies = sum(not isinstance(answer, str) for answer in self._answers.values())
        return replies < self._request.quorum <= replies + waiting

    def _may_be_new(self, clients: set[int]) -> bool:
        """After a resume no client has a node yet, and one that is slow to speak is not absent."""
        return self._roster.expects_news and not clients <= self._roster.nodes.keys()

    def _send(self, clients: list[int], seconds_left: float) -> None:
        nodes, request, now = self._roster.nodes, self._request, time.monotonic()
        due = [client for client in clients if self._with_node.get(client) != nodes[client]]
        for client in [client for client in due if self._sends[client] >= _MOST_SENDS]:
            self._answers[client] = f"its message was lost {_MOST_SENDS} times"
            due.remove(client)
        # With a time to live, a node that comes back finds no backlog of finished rounds.
        kind, group = message_type(request.kind), str(request.round)
        for client in due:
            self._contents[client].config_records["config"].update(
                self._roster.place_of(nodes[client])
            )
        messages = [
            Message(fold(self._contents[c]), nodes[c], kind, ttl=seconds_left + 5, group_id=group)
            for c in due
        ]
        if messages:
            self._roster.grid.push_messages(messages)
        for client, message in zip(due, messages):
            if self._sends[client]:
                log.warning("Round %s: sending again to %s.", group, self._names({client}))
            self._sends[client] += 1
            self._work[message.metadata.message_id] = client
            self._with_node[client], self._last_contact[client] = nodes[client], now
        for client in clients:
            if client in self._with_node and now - self._last_contact[client] > PING_AFTER_SECONDS:
                ping = Message(RecordDict(), nodes[client], "query.ping", ttl=PING_AFTER_SECONDS)
                ids = self._roster.grid.push_messages([ping])
                self._pings |= dict.fromkeys(ids, (client, self._sends[client]))
                self._last_contact[client] = now

    def _receive(self) -> None:
        ids = [*self._work, *self._pings]
        for reply in self._roster.grid.pull_messages(ids) if ids else ():
            asked = reply.metadata.reply_to_message_id
            from_node = reply.metadata.src_node_id != private.SERVER_NODE_ID
            if asked in self._pings:
                client, send = self._pings.pop(asked)
                if from_node and send == self._sends[client]:
                    self._with_node.pop(client, None)
            elif (sender := self._work.pop(asked, None)) is not None:
                crashed = reply.has_error() and reply.error.code == private.CLIENT_CRASHED
                if from_node and not crashed:
                    self._answers.setdefault(sender, answer_in(reply))
                elif sender not in self._work.values():  # the last one sent is lost too
                    self._with_node.pop(sender, None)

    def _names(self, clients: set[int]) -> str:
        return listing(self._roster.descriptions[client].name for client in sorted(clients))
