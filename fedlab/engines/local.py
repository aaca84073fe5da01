"""The fast engine: stacks of clients as batched tensor operations, spread over the cores."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedlab.core.payload import Broadcast, Clients, Replies, Tensors
from fedlab.core.screening import Refused
from fedlab.data.federated import FederatedData
from fedlab.engines import stacks
from fedlab.engines.base import Simulator
from fedlab.engines.processes import Processes, may_fork
from fedlab.engines.row_file import DamagedRows
from fedlab.method.answering import answer
from fedlab.method.client import Client, Update
from fedlab.stacking.choose import choose_network
from fedlab.stacking.general import PlainNetwork
from fedlab.stacking.model import Network
from fedlab.support.errors import describe
from fedlab.training.cohort import READ_BATCH, Cohort
from fedlab.wire.exchange import LATE, Request, RoundStats

log = logging.getLogger(__name__)
_LOOP_GROUPS = 16


class _Answer(NamedTuple):
    replies: Replies
    finite: Tensor
    state: Tensors


class LocalEngine(Simulator):
    def __init__(self, client: Client, data: FederatedData, *, trains: bool = True) -> None:
        super().__init__(client, data)
        architectures, backpropagates = self.setup.architectures, client.backpropagates
        self._networks = [choose_network(a, backpropagates=backpropagates) for a in architectures]
        self._fallbacks = [PlainNetwork(each, "its stack failed") for each in architectures]
        self.paths = [network.path for network in self._networks]
        self.fallback: str | None = None  # why the latest stack failed whose clients ran alone
        self._processes = None
        if trains and self.workers.count > 1 and may_fork(self.setup.config, data):
            self._processes = Processes(self._each_alone, self.workers.count)

    def close(self) -> None:
        super().close()
        if self._processes:
            self._processes.close()

    def exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        stats = RoundStats(request, self.setup)
        return self._replies(request, stats), stats

    def _replies(self, request: Request, stats: RoundStats) -> Iterator[Replies]:
        groups, tasks = self._stacks(request), []
        for clients in groups:
            received = request.content(clients)
            stats.bytes_down += received.wire_bytes(len(clients))
            tasks.append(partial(self._attempt, stats, clients, received))
        outcomes = self.workers.run(tasks, self.setup.config.round.deadline)
        for clients, outcome in zip(groups, outcomes, strict=True):
            if outcome is None:
                stats.fail(clients, LATE)
                continue
            answers, errors = outcome
            stats.failures |= errors
            for replies, finite, state in answers:
                stats.bytes_up += replies.wire_bytes()
                accepted = stats.admit(replies, finite)
                if len(accepted.clients):
                    if request.kind == "train":  # scoring has seen the test samples
                        self._commit(accepted.clients, state, finite)
                    yield accepted
        stats.close()

    @property
    def _groups_loops(self) -> bool:
        """A user's loop runs for several clients in one call, unless each has its own deadline."""
        return bool(self.setup.config.train.update) and self.setup.config.round.deadline is None

    def _stacks(self, request: Request) -> list[Clients]:
        training = request.kind == "train"
        sizes = self.data.splits["train" if training else "test"].sizes
        numbers = self.setup.architecture_ids(request.clients)
        groups, on_cpu = [], self.setup.like.is_cpu
        for number, network in enumerate(self._networks):
            if not len(clients := request.clients[numbers == number]):
                continue
            if training and on_cpu and self._groups_loops:
                weights = sum(weight.numel() for weight in network.architecture.weights.values())
                count = max(_LOOP_GROUPS, len(clients) * weights // stacks.CPU_STACK)
                ordered = clients[np.argsort(-sizes[clients], kind="stable")]
                groups += [ordered[first::count] for first in range(min(count, len(ordered)))]
                continue
            # A GPU is waited for once per group, so there such clients still come in groups.
            if not network.stacks and on_cpu:
                groups += list(clients[np.argsort(-sizes[clients], kind="stable"), None])
                continue
            architecture = network.architecture
            own = sum(weight.numel() for weight in architecture.weights.values())
            # Frozen weights take no room in a stack, but their layers' outputs do.
            widths = sum(len(weight) for weight in architecture.frozen.values() if weight.ndim > 1)
            widths += layout.width if (layout := self.setup.task.layout).positions else 0
            groups += stacks.cut_stacks(
                clients,
                sizes[clients],
                batch_size=self.client.batch_size if training else READ_BATCH,
                weights=own * (self.client.weight_copies if training else 1),
                inputs=network.width + widths,
                budget=stacks.CPU_STACK if on_cpu else stacks.GPU_STACK,
            )
        return groups

    def _attempt(
        self, stats: RoundStats, clients: Clients, received: Broadcast, alone: bool = False
    ) -> tuple[list[_Answer], dict[int, str]]:
        """Runs a stack. If it raises, each client runs alone, so only the guilty are left out."""
        request = stats.request
        network = (self._fallbacks if alone else self._networks)[self.locate(clients)[0]]
        try:
            return [self._answer(stats, clients, received, network)], {}
        except DamagedRows:  # the run's fault, and not the client's
            raise
        except Exception as error:
            log.debug("Clients %s raised in round %d", clients, request.round, exc_info=True)
            reason = f"refused: {error}" if isinstance(error, Refused) else describe(error)
        if not network.stacks and len(clients) == 1:
            return [], {int(clients[0]): reason}
        tries = [self._attempt(stats, one, request.content(one), True) for one in clients[:, None]]
        errors = {client: error for _, failed in tries for client, error in failed.items()}
        if not errors:
            self.fallback = reason
            log.warning(
                "Round %d: a stack failed, and its clients ran alone: %s", request.round, reason
            )
        return [answer for answers, _ in tries for answer in answers], errors

    def _answer(
        self, stats: RoundStats, clients: Clients, received: Broadcast, network: Network
    ) -> _Answer:
        request, (number, rows) = stats.request, self.locate(clients)
        if network.stacks:
            cohort = Cohort(clients, request.round, self.setup.config.seed, self.data, network)
            update = answer(
                self.client, request.kind, cohort, received, self.states[number].read(rows)
            )
        else:
            ones = zip(clients[:, None], rows[:, None])
            given = [
                (one, request.content(one), self.states[number].read(row)) for one, row in ones
            ]
            task = request.kind, request.round, given
            is_forked = request.kind == "train" and self._groups_loops
            forked = self._processes.attempt(*task) if self._processes and is_forked else None
            update = forked or self._each_alone(*task, network)
        replies = update.as_replies(clients)
        finite = replies.finite()
        if finite.any():
            stats.screen(replies if finite.all() else replies.only(finite))
        return _Answer(replies, finite, update.state)

    def _each_alone(
        self,
        kind: str,
        server_round: int,
        given: list[tuple[Clients, Broadcast, Tensors]],
        network: Network | None = None,
    ) -> Update:
        network, updates = network or self._networks[self.locate(given[0][0])[0]], []
        for client, received, state in given:
            cohort = Cohort(client, server_round, self.setup.config.seed, self.data, network)
            updates.append(answer(self.client, kind, cohort, received, state))
        return _joined(updates) if len(updates) > 1 else updates[0]

    def _commit(self, clients: Clients, state: Tensors, accepted: Tensor) -> None:
        number, rows = self.locate(clients)
        kept = state if accepted.all() else {name: v[accepted] for name, v in state.items()}
        self.states[number].write(rows, kept)


def _joined(updates: list[Update]) -> Update:
    def join(parts: list[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {name: join([part[name] for part in parts]) for name in reduce(or_, parts)}
        if isinstance(parts[0], Tensor):
            return torch.cat(parts)
        return type(parts[0])(**join([vars(part) for part in parts]))

    # A client without samples may have no loss to report.
    zeros = {name: torch.zeros_like(v) for update in updates for name, v in update.scalars.items()}
    return join([replace(update, scalars=zeros | update.scalars) for update in updates])
