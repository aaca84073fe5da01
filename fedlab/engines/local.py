"""The fast engine: stacks of clients as batched tensor operations, spread over the cores."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fedlab.client import Client
from fedlab.data.federated import FederatedData
from fedlab.engines import stacks
from fedlab.engines.base import Simulator
from fedlab.errors import describe
from fedlab.exchange import LATE, Request, Tally
from fedlab.payload import Broadcast, Clients, Replies, Tensors
from fedlab.screening import Refused
from fedlab.stacking.choose import choose_network
from fedlab.stacking.general import PlainNetwork
from fedlab.stacking.model import Network
from fedlab.training.cohort import READ_BATCH, Cohort

log = logging.getLogger(__name__)


class _Answer(NamedTuple):
    replies: Replies
    finite: Tensor
    state: Tensors


class LocalEngine(Simulator):
    def __init__(self, client: Client, data: FederatedData) -> None:
        super().__init__(client, data)
        architectures, backpropagates = self.setup.architectures, client.backpropagates
        self._networks = [choose_network(a, backpropagates=backpropagates) for a in architectures]
        self._fallbacks = [PlainNetwork(each, "its stack failed") for each in architectures]
        self.paths = [network.path for network in self._networks]

    def exchange(self, request: Request) -> tuple[Iterator[Replies], Tally]:
        tally = Tally(request, self.setup)
        return self._replies(request, tally), tally

    def _replies(self, request: Request, tally: Tally) -> Iterator[Replies]:
        groups, tasks = self._stacks(request), []
        for clients in groups:
            received = request.content(clients)
            tally.bytes_down += received.wire_bytes(len(clients))
            tasks.append(partial(self._attempt, tally, clients, received))
        outcomes = self.workers.run(tasks, self.setup.config.round.deadline)
        for clients, outcome in zip(groups, outcomes, strict=True):
            if outcome is None:
                tally.fail(clients, LATE)
                continue
            answers, errors = outcome
            tally.failures |= errors
            for replies, finite, state in answers:
                tally.bytes_up += replies.wire_bytes()
                accepted = tally.admit(replies, finite)
                if len(accepted.clients):
                    self._commit(accepted.clients, state, finite)
                    yield accepted
        tally.close()

    def _stacks(self, request: Request) -> list[Clients]:
        training = request.task == "train"
        sizes = self.data.splits["train" if training else "test"].sizes
        kinds = self.setup.architecture_ids(request.clients)
        groups = []
        for kind, network in enumerate(self._networks):
            if not len(clients := request.clients[kinds == kind]):
                continue
            if not network.stacks:
                groups += list(clients[np.argsort(-sizes[clients], kind="stable"), None])
                continue
            groups += stacks.cut_stacks(
                clients,
                sizes[clients],
                batch_size=self.client.batch_size if training else READ_BATCH,
                weights=network.architecture.size * (self.client.weight_copies if training else 1),
                inputs=network.width,
                budget=stacks.CPU_STACK if self.setup.like.is_cpu else stacks.GPU_STACK,
            )
        return groups

    def _attempt(
        self, tally: Tally, clients: Clients, received: Broadcast, alone: bool = False
    ) -> tuple[list[_Answer], dict[int, str]]:
        """Runs a stack. If it raises, each client runs alone, so only the guilty are left out."""
        request = tally.request
        network = (self._fallbacks if alone else self._networks)[self.locate(clients)[0]]
        try:
            return [self._answer(tally, clients, received, network)], {}
        except Exception as error:
            log.debug("Clients %s raised in round %d", clients, request.round, exc_info=True)
            reason = f"refused: {error}" if isinstance(error, Refused) else describe(error)
        if not network.stacks:
            return [], {int(clients[0]): reason}
        tries = [self._attempt(tally, one, request.content(one), True) for one in clients[:, None]]
        errors = {client: error for _, failed in tries for client, error in failed.items()}
        if not errors:
            log.warning(
                "Round %d: a stack failed, and its clients ran alone: %s", request.round, reason
            )
        return [answer for answers, _ in tries for answer in answers], errors

    def _answer(
        self, tally: Tally, clients: Clients, received: Broadcast, network: Network
    ) -> _Answer:
        request, (kind, rows) = tally.request, self.locate(clients)
        cohort = Cohort(clients, request.round, self.setup.config.seed, self.data, network)
        state = {name: table.index_select(0, rows) for name, table in self.states[kind].items()}
        replies, new_state = self.client.answer(request.task, cohort, received, state)
        finite = replies.finite()
        if finite.any():
            tally.screen(replies if finite.all() else replies.only(finite))
        return _Answer(replies, finite, new_state)

    def _commit(self, clients: Clients, state: Tensors, accepted: Tensor) -> None:
        kind, rows = self.locate(clients)
        for name, values in state.items():
            values = values if len(values) == len(rows) else values[accepted]
            self.states[kind][name].index_copy_(0, rows, values)
