"""What the round loop needs of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fedlab.core.payload import Clients, Replies, Tensors
from fedlab.core.workers import Workers, cores_for
from fedlab.data.federated import FederatedData
from fedlab.engines.states import StateTable
from fedlab.method.answering import first_state
from fedlab.method.client import Client
from fedlab.setup import Setup
from fedlab.wire.exchange import Request, RoundStats


class Engine(ABC):
    # If so, the clients are on machines of their own, and each keeps its last few states only.
    is_remote: ClassVar[bool] = False
    setup: Setup
    paths: list[str]  # how each architecture runs
    # For each architecture, its clients' accepted states. Empty if they stay on their nodes.
    states: list[StateTable]

    @abstractmethod
    def exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        """The accepted replies, and an account that is complete once they have all been read."""

    @abstractmethod
    def secure_exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        """The same with one reply, which is the secure sum of all."""

    def ask(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        """Have clients train or score, in the way that the run's aggregator needs."""
        return (self.secure_exchange if self.setup.config.sums_securely else self.exchange)(request)

    @abstractmethod
    def snapshot(self) -> Tensors:
        """What the engine remembers besides `states`."""

    @abstractmethod
    def restore(self, snapshot: Tensors) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Ends its threads and processes. Another exchange starts them again."""


class Simulator(Engine):
    """An engine that holds every client's data and state."""

    def __init__(self, client: Client, data: FederatedData) -> None:
        self.client, self.data, self.setup = client, data, client.setup
        config = self.setup.config
        self.cores = cores_for(config.workers, config.device)
        self.workers = Workers(min(self.cores, len(self.setup.clients)))
        initial = [
            {name: value.to(config.device) for name, value in first_state(client, each).items()}
            for each in self.setup.architectures
        ]
        counts = [len(self.setup.clients_of(number)) for number in range(len(initial))]
        sizes = [n * sum(v.nbytes for v in state.values()) for n, state in zip(counts, initial)]
        budget = round(1e6 * config.states.memory_mb)
        self.states = [
            StateTable(state, count, budget * size // max(1, sum(sizes)))
            for state, count, size in zip(initial, counts, sizes)
        ]

    def secure_exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        from fedlab.engines.secure import simulated_sum

        return simulated_sum(self.exchange, self.client, request)

    def snapshot(self) -> Tensors:
        return {}

    def restore(self, snapshot: Tensors) -> None:
        pass

    def close(self) -> None:
        self.workers.close()

    def locate(self, clients: Clients) -> tuple[int, Clients]:
        """The architecture of a stack of clients, and their rows in its table of states."""
        rows, numbers = np.divmod(clients, len(self.states))
        return int(numbers[0]), rows
