"""What the simulated and the real scheduler of an asynchronous method share.

A *task* is one client's training from one version of the model. It has the number of the round in
which it began. A client whose reply is in the buffer starts its next task after the server's step,
so a buffer never holds two replies of one client.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from fedlab.core.metrics import Metrics
from fedlab.core.payload import Broadcast, Clients, Replies, Tensors
from fedlab.engines.base import Engine
from fedlab.method.asynchronous import STALENESS, AsynchronousStrategy
from fedlab.rounds.scheduler import Scheduler
from fedlab.rounds.server import Server
from fedlab.rounds.timeline import Timeline
from fedlab.support.errors import InputError, RunError
from fedlab.wire.exchange import Request, RoundStats

Held = tuple[Tensors, dict[str, float]]  # one client's arrays and scalars


class BufferingScheduler(Scheduler):
    timeline: Timeline

    def __init__(self, server: Server, engine: Engine) -> None:
        super().__init__(server, engine)
        assert isinstance(server.strategy, AsynchronousStrategy)
        self.strategy, config = server.strategy, self.setup.config
        method = f"method={config.method.name}"
        self.timeline, self._staleness = Timeline(len(self.setup.clients)), Metrics()
        if self.strategy.buffer > len(self.able):
            raise InputError(
                f"A buffer of {self.strategy.buffer} needs as many clients with training samples, "
                f"and there are {len(self.able)}. Lower method.buffer."
            )
        if server.aggregator.hides_absence:
            raise InputError(
                f"privacy={config.privacy.name} holds for clients that are sampled at random, and "
                f"{method} takes those that reply first. Choose a synchronous method."
            )
        if config.round.invite > 1 or config.round.quorum:
            raise InputError(
                f"{method} waits for no cohort, so leave out round.invite and round.quorum."
            )

    def sent(self) -> Tensors:
        """Return what a task that begins now is sent."""
        content = self.strategy.broadcast(self.able[:1])
        if content.personal:
            raise RunError("An asynchronous method must send every client the same.")
        return content.shared

    def request(self, number: int, clients: Clients, sent: Tensors, quorum: int = 0) -> Request:
        self.server.expect_uploads(sent)
        content, screen = Broadcast(sent), self.server.screen
        return Request("train", number, clients, lambda _: content, quorum, screen, together=True)

    def held(self, stack: Replies, sent: Tensors) -> dict[int, Held]:
        if stack.ragged:
            raise RunError("An asynchronous method takes weights, and no rows of unequal length.")
        self.server.expect_uploads(sent)
        arrays = self.strategy.held(self.server.decoded(stack).arrays, sent)
        rows = zip(*(value.unbind() for value in arrays.values()))
        scalars = zip(*(value.tolist() for value in stack.scalars.values()))
        return {
            client: (dict(zip(arrays, own)), dict(zip(stack.scalars, numbers)))
            for client, own, numbers in zip(stack.clients.tolist(), rows, scalars)
        }

    def account(self, server_round: int) -> RoundStats:
        return RoundStats(self.request(server_round, self.able[:0], self.sent()), self.setup)

    def emptied(self, buffer: dict[int, tuple[int, Held]], stats: RoundStats) -> Iterator[Replies]:
        """Return the buffer, of each client's task number and reply, as one stack."""
        self.server.expect_uploads(None)  # `held` has decoded them
        clients, self._staleness = sorted(buffer), {}
        stats.request = replace(stats.request, clients=np.array(clients, np.int64))
        if not clients:
            return iter(())
        ages = [stats.request.round - buffer[client][0] for client in clients]
        self._staleness = {STALENESS: sum(ages) / len(ages)}
        arrays, scalars = stacked([buffer[client][1] for client in clients])
        stack = Replies(
            stats.request.clients, arrays, {}, scalars | {STALENESS: torch.tensor(ages)}
        )
        stats.totals.add(stack)
        return iter([stack])

    def metrics(self) -> Metrics:
        return self._staleness


def stacked(replies: list[Held]) -> tuple[Tensors, Tensors]:
    arrays = {name: torch.stack([own[name] for own, _ in replies]) for name in replies[0][0]}
    names = sorted({name for _, own in replies for name in own})
    table = np.array([[own.get(name, 0) for _, own in replies] for name in names], np.float64)
    return arrays, dict(zip(names, torch.from_numpy(table)))
