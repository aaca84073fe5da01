"""Clients on real nodes, which keep their own data and states."""

from collections.abc import Iterator

import torch

from fedlab.data.census import Census
from fedlab.engines.base import Engine
from fedlab.exchange import Request, Tally
from fedlab.flower.courier import Courier
from fedlab.flower.post import Delivery
from fedlab.flower.roster import Roster
from fedlab.payload import Replies, Tensors
from fedlab.setup import Setup

_TICKETS = "nodes/accepted"


class DeployedEngine(Engine):
    def __init__(self, setup: Setup, census: Census, roster: Roster, run: str) -> None:
        self._config, self._roster = setup.config, roster
        self._courier = Courier(setup, [node.fingerprint for node in census.nodes], run)
        self.paths = ["on its own node"] * len(setup.architectures)
        self.states = []

    def exchange(self, request: Request) -> tuple[Iterator[Replies], Tally]:
        contents, tally = self._courier.write(request, {})
        delivery = Delivery(self._roster, request, contents)
        answers = delivery.complete(self._config.round.deadline, self._config.deploy.wait)
        return self._courier.read(answers, tally), tally

    def snapshot(self) -> Tensors:
        return {_TICKETS: torch.from_numpy(self._courier.accepted)}

    def restore(self, snapshot: Tensors) -> None:
        self._courier.accepted = snapshot[_TICKETS].cpu().numpy().copy()

    def close(self) -> None:
        pass
