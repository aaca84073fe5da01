"""The fast engine: stacks of clients as batched tensor operations, spread over the cores."""

import logging
from collections.abc import Iterator
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedlab.client import Client, Update
from fedlab.data.federated import FederatedData
from fedlab.engines import stacks
from fedlab.engines.base import Simulator
from fedlab.engines.row_file import DamagedRows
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
        groups, on_cpu = [], self.setup.like.is_cpu
        for kind, network in enumerate(self._networks):
            if not len(clients := request.clients[kinds == kind]):
                continue
            # A GPU is waited for once per group, so there such clients still come in groups.
            if not network.stacks and on_cpu:
                groups += list(clients[np.argsort(-sizes[clients], kind="stable"), None])
                continue
            groups += stacks.cut_stacks(
                clients,
                sizes[clients],
                batch_size=self.client.batch_size if training else READ_BATCH,
                weights=network.architecture.size * (self.client.weight_copies if training else 1),
                inputs=network.width,
                budget=stacks.CPU_STACK if on_cpu else stacks.GPU_STACK,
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
        except DamagedRows:  # the run's fault, and not the client's
            raise
        except Exception as error:
            log.debug("Clients %s raised in round %d", clients, request.round, exc_info=True)
            reason = f"refused: {error}" if isinstance(error, Refused) else describe(error)
        if not network.stacks and len(clients) == 1:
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
        request = tally.request

        def work(clients: Clients, received: Broadcast) -> Update:
            (kind, rows), seed = self.locate(clients), self.setup.config.seed
            cohort = Cohort(clients, request.round, seed, self.data, network)
            return self.client.answer(request.task, cohort, received, self.states[kind].read(rows))

        if network.stacks or len(clients) == 1:
            update = work(clients, received)
        else:
            update = _joined([work(one, request.content(one)) for one in clients[:, None]])
        replies = update.as_replies(clients)
        finite = replies.finite()
        if finite.any():
            tally.screen(replies if finite.all() else replies.only(finite))
        return _Answer(replies, finite, update.state)

    def _commit(self, clients: Clients, state: Tensors, accepted: Tensor) -> None:
        kind, rows = self.locate(clients)
        kept = state if accepted.all() else {name: v[accepted] for name, v in state.items()}
        self.states[kind].write(rows, kept)


def _joined(updates: list[Update]) -> Update:
    def join(parts: list[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {name: join([part[name] for part in parts]) for name in reduce(or_, parts)}
        if isinstance(parts[0], Tensor):
            return torch.cat(parts)
        return type(parts[0])(**join([vars(part) for part in parts]))

    return join(updates)
