"""An asynchronous method's rounds on real nodes, in the order in which their replies come.

A checkpoint holds each open task with the weights that it was sent. After a resume it is sent
again, and the node starts from the state of its last reply that was used, so no update is lost or
counted twice.
"""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from fedlab.core.payload import Replies, Tensors, prefixed, under
from fedlab.core.randomness import Stream
from fedlab.engines.base import Engine
from fedlab.engines.deployed import DeployedEngine
from fedlab.rounds.buffering import BufferingScheduler, Held
from fedlab.rounds.server import Server
from fedlab.support.errors import InputError
from fedlab.wire import roster
from fedlab.wire.exchange import RoundStats
from fedlab.wire.post import OFFLINE


class LiveScheduler(BufferingScheduler):
    engine: DeployedEngine

    def __init__(self, server: Server, engine: Engine) -> None:
        super().__init__(server, engine)
        config = self.setup.config
        if config.stop.watched or config.faults.dropout:
            raise InputError(
                f"On real nodes, method={config.method.name} scores the last round only, and loses "
                "no task on purpose. Leave out the stop keys and faults.dropout."
            )
        self._open: dict[int, int] = {}  # each busy client's task number
        self._sent: dict[int, Tensors] = {}  # by task number

    def exchange(self, server_round: int) -> tuple[Iterator[Replies], RoundStats]:
        stats, buffer = self.account(server_round), dict[int, tuple[int, Held]]()
        self._sent[server_round] = {name: value.clone() for name, value in self.sent().items()}
        rng = Stream.of(self.setup.config.seed, server_round).child("tasks").generator()
        order, stalled_at = rng.permutation(self.able).tolist(), None
        while len(buffer) < self.strategy.buffer:
            # A client that has failed is asked again in the next round.
            waiting = [c for c in order if c not in buffer and c not in stats.failures]
            online = self.engine.online()
            self._begin(server_round, [client for client in waiting if client in online], stats)
            if self._collect(buffer, stats):
                stalled_at = None
                continue
            if self._open.keys() & online:
                stalled_at = None
            elif stalled_at is None:
                stalled_at = time.monotonic()
            is_hopeless = len(buffer) + len(waiting) < self.strategy.buffer
            if is_hopeless and buffer:
                break
            if is_hopeless or (
                stalled_at and time.monotonic() - stalled_at > self.setup.config.deploy.wait
            ):
                stats.fail(set(waiting) - online, OFFLINE)
                stats.request = replace(
                    stats.request, clients=self.able, quorum=self.strategy.buffer
                )
                stats.close()
            time.sleep(roster.POLL_SECONDS)
        self._sent = {number: self._sent[number] for number in set(self._open.values())}
        return self.emptied(buffer, stats), stats

    def evaluates_after(self, server_round: int) -> bool:
        return server_round == self.setup.config.rounds  # a node takes one message at a time

    def _begin(self, server_round: int, online: list[int], stats: RoundStats) -> None:
        """A task on a node that is offline keeps no other client from working."""
        free = self.strategy.concurrency - len(self._open.keys() & online)
        idle = [client for client in online if client not in self._open]
        self._open |= dict.fromkeys(idle[: max(0, free)], server_round)
        for client, number in self._open.items():
            if not self.engine.is_busy(client):
                request = self.request(number, np.array([client]), self._sent[number])
                stats.bytes_down += self.engine.begin(request)

    def _collect(self, buffer: dict[int, tuple[int, Held]], stats: RoundStats) -> bool:
        """Read the replies that have come, oldest task first, as far as there is room."""
        ended = False
        for client, number in sorted(self._open.items(), key=lambda task: task[::-1]):
            if len(buffer) < self.strategy.buffer and (found := self.engine.ended(client)):
                for stack in list(found[0]):
                    buffer[client] = number, self.held(stack, self._sent[number])[client]
                stats.bytes_up += found[1].bytes_up
                stats.failures |= found[1].failures
                stats.rounds_spent |= found[1].rounds_spent
                self.timeline.counts[client, int(client in buffer)] += 1
                del self._open[client]
                ended = True
        return ended

    def snapshot(self) -> Tensors:
        saved = self.timeline.snapshot()
        for number, weights in self._sent.items():
            saved |= prefixed(f"sent/{number}", weights)
        return saved | {
            "open": torch.tensor(sorted(self._open.items()), dtype=torch.int64).view(-1, 2)
        }

    def restore(self, saved: Tensors) -> None:
        self.timeline.restore(saved)
        self._open = dict(saved["open"].tolist())
        names = list(self.sent())  # in their own order, on which a compressed reply depends
        self._sent = {
            number: {name: under(f"sent/{number}", saved)[name] for name in names}
            for number in self._open.values()
        }
