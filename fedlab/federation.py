"""A method's two halves, its data and its engine, put together from a config."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fedlab.client import Client
from fedlab.config.compose import changed_keys
from fedlab.config.methods import Method, find_method
from fedlab.config.schema import Config
from fedlab.data.federated import FederatedData
from fedlab.data.load import load_data
from fedlab.engines.base import Engine
from fedlab.engines.local import LocalEngine
from fedlab.engines.messages import MessageEngine
from fedlab.exchange import Request
from fedlab.findings import Findings
from fedlab.metrics import Metrics
from fedlab.payload import Broadcast, Clients, Replies, Tensors, prefixed, under
from fedlab.setup import Setup, check_device, make_setup
from fedlab.strategy import Strategy
from fedlab.training.attacks import Attack
from fedlab.workers import Workers, available_cores

_ENGINES: dict[str, type[Engine]] = {"local": LocalEngine, "messages": MessageEngine}


@dataclass(frozen=True)
class Federation:
    setup: Setup
    data: FederatedData
    strategy: Strategy
    client: Client
    engine: Engine

    @classmethod
    def assemble(
        cls, config: Config, method: Method | None = None, data: FederatedData | None = None
    ) -> "Federation":
        """Reads and checks everything, and writes nothing."""
        check_device(config.device)
        method = method or find_method(config.method.name)
        data = data or load_data(config)
        setup = make_setup(config, data)
        strategy, client = method.strategy(setup), method.client(setup)
        idle = client.idle_keys() | data.idle_keys
        if config.attack.eps is None and not Attack.for_scoring(setup.config):
            idle["attack.norm"] = "there is no radius in attack.eps"
        for key in sorted(changed_keys(config) & idle.keys()):
            setup.notes.append(f"{key} has no effect: {idle[key]}.")
        workers = Workers(config.workers or available_cores())
        return cls(setup, data, strategy, client, _ENGINES[config.engine](client, data, workers))

    def train(self, server_round: int) -> Metrics:
        request = self.strategy.training_request(server_round)
        return self.strategy.conclude(*self.engine.exchange(request))

    def evaluate(self, server_round: int) -> tuple[Metrics, list[float | None]]:
        """The pooled metrics, and each client's own score."""
        replies, tally = self.engine.exchange(self.strategy.evaluation_request(server_round))
        list(replies)
        return self.strategy.assess(tally)

    def findings(self, server_round: int) -> Findings | None:
        def inspect(content: Callable[[Clients], Broadcast]) -> Iterator[Replies]:
            everyone = np.arange(len(self.setup.clients))
            return self.engine.exchange(Request("inspect", server_round, everyone, content))[0]

        return self.strategy.findings(inspect)

    @property
    def personalised(self) -> bool:
        state = self.client.initial_state(self.setup.architectures[0])
        return self.client.personal_weights(state) is not None

    def personal_models(self) -> Iterator[tuple[int, Tensors]]:
        """Each client's state_dict, if clients have models of their own."""
        for kind, table in enumerate(self.engine.states()):
            if stacked := self.client.personal_weights(table):
                for row, client in enumerate(self.setup.clients_of(kind)):
                    weights = {name: values[row] for name, values in stacked.items()}
                    yield (
                        client,
                        self.setup.architectures[kind].state_dict(self.strategy.model | weights),
                    )

    def snapshot(self) -> Tensors:
        """Everything that a round changes."""
        tensors = prefixed("model", self.strategy.model) | prefixed("server", self.strategy.state)
        for kind, table in enumerate(self.engine.states()):
            tensors |= prefixed(f"clients/{kind}", table)
        return tensors

    def restore(self, snapshot: Tensors) -> None:
        # In the order of a fresh run, on which the order of sums may depend.
        tensors = {name: snapshot[name].to(self.setup.config.device) for name in self.snapshot()}
        self.strategy.model, self.strategy.state = under("model", tensors), under("server", tensors)
        kinds = range(len(self.setup.architectures))
        self.engine.restore([under(f"clients/{kind}", tensors) for kind in kinds])
