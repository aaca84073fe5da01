"""Clients on real nodes, which keep their own data and states."""

import math
import time
from collections.abc import Iterator

import torch

from fedlab.core.payload import Replies, Tensors
from fedlab.data.census import Census
from fedlab.engines.base import Engine
from fedlab.setup import Setup
from fedlab.wire import post
from fedlab.wire.courier import Courier
from fedlab.wire.exchange import Request, RoundStats
from fedlab.wire.post import Delivery
from fedlab.wire.roster import Roster

_TICKETS = "nodes/accepted"


class DeployedEngine(Engine):
    is_remote = True

    def __init__(self, setup: Setup, census: Census, roster: Roster, run: str) -> None:
        self._config, self._roster = setup.config, roster
        self._courier = Courier(setup, [node.fingerprint for node in census.nodes], run)
        self.paths = ["on its own node"] * len(setup.architectures)
        self.states = []
        # Tasks that nobody waits for, by client, each with the time at which it is given up.
        self._tasks: dict[int, tuple[Delivery, RoundStats, float]] = {}
        self._online, self._roll_called = set[int](), -math.inf

    def exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        contents, stats = self._courier.write(request, {})
        delivery = Delivery(self._roster, request, contents)
        answers = delivery.complete(self._config.round.deadline, self._config.deploy.wait)
        return self._courier.read(answers, stats), stats

    def online(self) -> set[int]:
        if time.monotonic() - self._roll_called >= post.ROLL_CALL_SECONDS:
            self._online, self._roll_called = self._roster.refresh(), time.monotonic()
        return self._online

    def begin(self, request: Request) -> int:
        """Send one client its task without waiting for it, and return the bytes sent."""
        (contents, stats), client = self._courier.write(request, {}), int(request.clients[0])
        seconds = self._config.round.deadline or post.DEFAULT_DEADLINE_SECONDS
        (delivery := Delivery(self._roster, request, contents)).advance(self._online, seconds)
        self._tasks[client] = delivery, stats, time.monotonic() + seconds
        return stats.bytes_down

    def is_busy(self, client: int) -> bool:
        return client in self._tasks

    def ended(self, client: int) -> tuple[Iterator[Replies], RoundStats] | None:
        """Return what `exchange` would, once the client's task has its answer or is too late."""
        delivery, stats, end = self._tasks[client]
        answers = delivery.advance(self._online, max(0.0, left := end - time.monotonic()))
        if not answers and left > 0:
            return None
        del self._tasks[client]
        return self._courier.read(answers, stats), stats

    def snapshot(self) -> Tensors:
        return {_TICKETS: torch.from_numpy(self._courier.accepted)}

    def restore(self, snapshot: Tensors) -> None:
        self._courier.accepted = snapshot[_TICKETS].cpu().numpy().copy()

    def close(self) -> None:
        pass
