"""Clients on real nodes, which keep their own data and states."""

from collections.abc import Iterator

import torch

from fedlab.core.payload import Replies, Tensors
from fedlab.data.census import Census
from fedlab.engines.base import Engine
from fedlab.setup import Setup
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

    def exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        contents, stats = self._courier.write(request, {})
        delivery = Delivery(self._roster, request, contents)
        answers = delivery.complete(self._config.round.deadline, self._config.deploy.wait)
        return self._courier.read(answers, stats), stats

    def snapshot(self) -> Tensors:
        return {_TICKETS: torch.from_numpy(self._courier.accepted)}

    def restore(self, snapshot: Tensors) -> None:
        self._courier.accepted = snapshot[_TICKETS].cpu().numpy().copy()

    def close(self) -> None:
        pass
