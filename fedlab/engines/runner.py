"""Runs one stack of clients in this process, for the local engine or for a worker of Ray's."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedlab.core.payload import Broadcast, Clients, Replies, Tensors
from fedlab.core.screening import Refused
from fedlab.data.federated import FederatedData
from fedlab.engines.processes import Processes
from fedlab.engines.row_file import DamagedRows
from fedlab.method.answering import answer
from fedlab.method.client import Client, Update, backpropagate
from fedlab.method.summing import summed_replies, trains_plainly
from fedlab.stacking.choose import choose_network
from fedlab.stacking.general import PlainNetwork
from fedlab.stacking.model import Network
from fedlab.support.errors import describe
from fedlab.training.cohort import Cohort
from fedlab.wire.exchange import Request

log = logging.getLogger(__name__)
StatesOf = Callable[[Clients], Tensors]  # returns a stacked copy


class Answer(NamedTuple):
    replies: Replies
    finite: Tensor
    state: Tensors

    def screen(self, screen: Callable[[Replies], None]) -> None:
        """Pass the finite replies, if there are any, to `screen`."""
        if self.finite.all():
            screen(self.replies)
        elif self.finite.any():
            screen(self.replies.only(self.finite))


class Outcome(NamedTuple):
    answers: list[Answer]
    errors: dict[int, str]
    fallback: str | None = None  # why the stack failed, if each of its clients then ran alone


def reason_for(error: Exception) -> str:
    return f"refused: {error}" if isinstance(error, Refused) else describe(error)


class StackRunner:
    def __init__(self, client: Client, data: FederatedData) -> None:
        self._client, self._data, self._setup = client, data, client.setup
        architectures, backpropagates = self._setup.architectures, client.backpropagates
        self.networks = [choose_network(a, backpropagates=backpropagates) for a in architectures]
        self._fallbacks = [PlainNetwork(each, "its stack failed") for each in architectures]
        self._processes: Processes | None = None
        self._is_plain = self._may_sum = trains_plainly(client)

    @property
    def groups_loops(self) -> bool:
        """A user's loop runs for several clients in one call, unless each has its own deadline."""
        return bool(self._setup.config.train.update) and self._setup.config.real_deadline is None

    def expects_to_sum(self, network: Network) -> bool:
        loss = backpropagate(self._client.loss).shortcut if self._is_plain else None
        return bool(loss and network.program(True, loss))

    def fork(self, count: int) -> None:
        self._processes = Processes(self._each_alone, count)

    def close(self) -> None:
        if self._processes:
            self._processes.close()

    def attempt(
        self,
        request: Request,
        states_of: StatesOf,
        clients: Clients,
        received: Broadcast,
        alone: bool = False,
    ) -> Outcome:
        """Run a stack. If it raises, each client runs alone, so only the guilty are left out."""
        network = (self._fallbacks if alone else self.networks)[clients[0] % len(self.networks)]
        try:
            return Outcome([self._answer(request, states_of, clients, received, network)], {})
        except DamagedRows:  # the run's fault, and not the client's
            raise
        except Exception as error:
            log.debug("Clients %s raised in round %d", clients, request.round, exc_info=True)
            reason = reason_for(error)
        if not network.stacks and len(clients) == 1:
            return Outcome([], {int(clients[0]): reason})
        ones = clients[:, None]
        tries = [self.attempt(request, states_of, one, request.content(one), True) for one in ones]
        errors = {client: error for each in tries for client, error in each.errors.items()}
        answers = [answer for each in tries for answer in each.answers]
        return Outcome(answers, errors, None if errors else reason)

    def _answer(
        self,
        request: Request,
        states_of: StatesOf,
        clients: Clients,
        received: Broadcast,
        network: Network,
    ) -> Answer:
        if network.stacks:
            cohort = Cohort(clients, request.round, self._setup.config.seed, self._data, network)
            if summed := self._summed(request, cohort, received):
                return Answer(summed, torch.ones(len(clients), dtype=torch.bool), {})
            update = answer(self._client, request.kind, cohort, received, states_of(clients))
        else:
            given = [(one, request.content(one), states_of(one)) for one in clients[:, None]]
            task = request.kind, request.round, given
            is_forked = request.kind == "train" and self.groups_loops
            forked = self._processes.attempt(*task) if self._processes and is_forked else None
            update = forked or self._each_alone(*task, network)
        replies = update.as_replies(clients)
        (found := Answer(replies, replies.finite(), update.state)).screen(request.screen)
        return found

    def _summed(self, request: Request, cohort: Cohort, received: Broadcast) -> Replies | None:
        if not (self._may_sum and request.averaged is received.shared):
            return None
        if replies := summed_replies(self._client, cohort, received):
            try:
                request.screen(replies)
            except Exception:  # as when a method's `screen` reads the clients' own weights
                self._may_sum = False
                return None
        return replies

    def _each_alone(
        self,
        kind: str,
        server_round: int,
        given: list[tuple[Clients, Broadcast, Tensors]],
        network: Network | None = None,
    ) -> Update:
        network, updates = network or self.networks[given[0][0][0] % len(self.networks)], []
        for client, received, state in given:
            cohort = Cohort(client, server_round, self._setup.config.seed, self._data, network)
            updates.append(answer(self._client, kind, cohort, received, state))
        return _joined(updates) if len(updates) > 1 else updates[0]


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
