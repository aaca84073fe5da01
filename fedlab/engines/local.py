"""The fast engine: stacks of clients on the cores of this machine."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fedlab.core import cores
from fedlab.core.payload import Broadcast, Clients, Replies
from fedlab.data.federated import FederatedData
from fedlab.engines.processes import may_fork
from fedlab.engines.runner import Outcome
from fedlab.engines.stacked import Sent, StackEngine
from fedlab.method.client import Client
from fedlab.pieces.averaging import summed_changes
from fedlab.wire.exchange import RoundStats


class LocalEngine(StackEngine):
    def __init__(self, client: Client, data: FederatedData, *, trains: bool = True) -> None:
        super().__init__(client, data)
        if trains and self.workers.count > 1 and may_fork(self.setup.config, data):
            self.runner.fork(self.workers.count)

    def close(self) -> None:
        super().close()
        self.runner.close()

    def _replies(self, sent: list[Sent], stats: RoundStats) -> Iterator[Replies]:
        def screen(replies: Replies) -> None:
            stats.screen(replies)
            if start := stats.request.averaged:  # now, while this core's cache holds the stack
                replies.summed.update(summed_changes(replies, start))

        def run(clients: Clients, received: Broadcast) -> Outcome:
            with cores.lent(math.ceil(self.cores / len(sent))):
                return self.runner.attempt(request, self._states_of, clients, received)

        request, deadline = replace(stats.request, screen=screen), self.setup.config.real_deadline
        outcomes = self.workers.run([partial(run, *each) for each in sent], deadline)
        for (clients, _), outcome in zip(sent, outcomes, strict=True):
            yield from self._accept(clients, outcome, stats)
