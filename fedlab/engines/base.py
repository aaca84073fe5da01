"""What the round loop needs of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from fedlab.client import Client
from fedlab.data.federated import FederatedData
from fedlab.exchange import Request, Tally
from fedlab.payload import Replies, Tensors
from fedlab.workers import Workers


class Engine(ABC):
    paths: list[str]  # how each architecture runs

    def __init__(self, client: Client, data: FederatedData, workers: Workers) -> None:
        self.client, self.data, self.workers = client, data, workers
        self.setup = client.setup

    @abstractmethod
    def exchange(self, request: Request) -> tuple[Iterator[Replies], Tally]:
        """The accepted replies, and an account that is complete once they have all been read."""

    @abstractmethod
    def states(self) -> list[Tensors]:
        """For each architecture, its clients' accepted states, stacked in client order."""

    @abstractmethod
    def restore(self, states: list[Tensors]) -> None: ...

    def initial_states(self) -> list[Tensors]:
        return [
            {
                name: value.expand(len(self.setup.clients_of(index)), *value.shape).clone()
                for name, value in self.client.initial_state(architecture).items()
            }
            for index, architecture in enumerate(self.setup.architectures)
        ]
