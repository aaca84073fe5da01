"""Which clients train in a round, and which of their replies count. Here all that are sampled."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fedlab.core.metrics import Metrics
from fedlab.core.payload import Clients, Replies, Tensors
from fedlab.engines.base import Engine, Simulator
from fedlab.rounds.server import Server
from fedlab.rounds.timeline import Timeline
from fedlab.wire.exchange import RoundStats


class Scheduler:
    timeline: Timeline | None = None

    def __init__(self, server: Server, engine: Engine) -> None:
        self.server, self.engine, self.setup = server, engine, server.setup

    def exchange(self, server_round: int) -> tuple[Iterator[Replies], RoundStats]:
        """Return the round's replies, and an account that is complete once they are read."""
        return self.engine.ask(self.server.training_request(server_round))

    @cached_property
    def able(self) -> Clients:
        """The clients that may train, and have samples to do it with."""
        everyone = self.setup.participants
        return everyone[self.setup.sizes["train"][everyone] > 0]

    def evaluates_after(self, server_round: int) -> bool:
        return self.setup.config.evaluates_after(server_round)

    def metrics(self) -> Metrics:
        """Return what it has to say of the round that has just been concluded."""
        return {}

    def open_tasks(self) -> list[tuple[float, ...]]:
        """Return the tasks that are under way, as a `Timeline` would hold them."""
        return []

    def snapshot(self) -> Tensors:
        """Return what a checkpoint must hold of it. The names and shapes may change."""
        return {}

    def restore(self, saved: Tensors) -> None:
        pass

    def states_of(self, clients: Clients) -> dict[int, Tensors]:
        """Return copies of the simulated clients' states, if they have any."""
        assert isinstance(self.engine, Simulator)
        if not any(table.initial for table in self.engine.states):
            return {}
        located = ((int(one[0]), *self.engine.locate(one)) for one in clients[:, None])
        return {client: self.engine.states[table].read(row) for client, table, row in located}

    def put_states(self, states: dict[int, Tensors]) -> None:
        assert isinstance(self.engine, Simulator)
        for client, state in states.items():
            table, row = self.engine.locate(np.array([client]))
            self.engine.states[table].write(row, state)
