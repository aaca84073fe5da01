"""What the round loop needs of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedlab.client import Client
from fedlab.data.federated import FederatedData
from fedlab.exchange import Request, Tally
from fedlab.payload import Clients, Replies, Tensors, prefixed, under
from fedlab.workers import Workers, available_cores


class Engine(ABC):
    paths: list[str]  # how each architecture runs
    # For each architecture, its clients' accepted states, stacked in client order. Empty if the
    # states stay on their nodes.
    states: list[Tensors]

    @abstractmethod
    def exchange(self, request: Request) -> tuple[Iterator[Replies], Tally]:
        """The accepted replies, and an account that is complete once they have all been read."""

    @abstractmethod
    def snapshot(self) -> Tensors:
        """The engine's part of a checkpoint."""

    @abstractmethod
    def restore(self, snapshot: Tensors) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Ends its threads and processes. Another exchange starts them again."""


class Simulator(Engine):
    """An engine that holds every client's data and state."""

    def __init__(self, client: Client, data: FederatedData) -> None:
        self.client, self.data, self.setup = client, data, client.setup
        self.workers = Workers(self.setup.config.workers or available_cores())
        self.states = [
            {
                name: value.expand(len(self.setup.clients_of(index)), *value.shape).clone()
                for name, value in client.initial_state(architecture).items()
            }
            for index, architecture in enumerate(self.setup.architectures)
        ]

    def snapshot(self) -> Tensors:
        tables = (prefixed(f"clients/{kind}", table) for kind, table in enumerate(self.states))
        return {name: value for table in tables for name, value in table.items()}

    def restore(self, snapshot: Tensors) -> None:
        self.states = [under(f"clients/{kind}", snapshot) for kind in range(len(self.states))]

    def close(self) -> None:
        self.workers.close()

    def locate(self, clients: Clients) -> tuple[int, Tensor]:
        """The architecture of a stack of clients, and their rows in its table of states."""
        rows, kinds = np.divmod(clients, len(self.states))
        return int(kinds[0]), torch.from_numpy(rows).to(self.setup.config.device)
