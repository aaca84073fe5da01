"""A method's two halves, its data and its engine, put together from a config."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from fedlab.client import Client
from fedlab.config.compose import changed_keys
from fedlab.config.methods import Method, method_of
from fedlab.config.schema import Config
from fedlab.data.census import Census
from fedlab.data.federated import FederatedData
from fedlab.data.load import load_data
from fedlab.devices import check_device
from fedlab.engines.base import Engine
from fedlab.errors import InputError, describe, listing
from fedlab.exchange import Request
from fedlab.findings import Findings
from fedlab.metrics import Metrics
from fedlab.payload import Broadcast, Clients, Replies, Tensors, prefixed, under
from fedlab.setup import Setup, check_setup, make_setup
from fedlab.strategy import Strategy
from fedlab.training.attacks import Attack

_ABSENT_AT_THE_END = {
    "inspect": "The method's own results lack these clients, which did not answer: {}.",
    "keep": "These nodes did not save their final model: {}. One more round would do that.",
}
_SIMULATORS = {"local": "LocalEngine", "messages": "MessageEngine", "ray": "RayEngine"}


@dataclass(frozen=True)
class Federation:
    setup: Setup
    census: FederatedData | Census  # the data itself in a simulation
    strategy: Strategy
    client: Client
    engine: Engine

    @classmethod
    def assemble(
        cls, config: Config, method: Method | None = None, data: FederatedData | None = None
    ) -> "Federation":
        """A simulation. Reads and checks everything, and writes nothing."""
        if config.engine not in _SIMULATORS:
            raise InputError(f"engine={config.engine} is for fedlab run. This needs a simulation.")
        check_device(config.device)
        module, data = import_module(f"fedlab.engines.{config.engine}"), data or load_data(config)
        simulator = getattr(module, _SIMULATORS[config.engine])
        return cls.around(config, data, lambda client: simulator(client, data), method)

    @classmethod
    def around(
        cls,
        config: Config,
        census: FederatedData | Census,
        engine_for: Callable[[Client], Engine],
        method: Method | None = None,
    ) -> "Federation":
        method, setup = method or method_of(config.method), make_setup(config, census)
        check_setup(setup, census)
        if not setup.classes and not method.client.regresses:
            raise InputError(
                f"method={config.method.name} is for classification, and the labels are numbers "
                "to predict. If they are classes, set data.task=classification."
            )
        try:
            strategy, client = method.strategy(setup), method.client(setup)
        except Exception as error:
            if isinstance(error, InputError) or config.method.name != "custom":
                raise
            raise InputError(f"Setting up your method raised {describe(error)}") from error
        idle = client.idle_keys() | census.idle_keys | _idle_keys(config)
        if config.attack.eps is None and not Attack.for_scoring(setup.config):
            idle["attack.norm"] = "there is no radius in attack.eps"
        for key in sorted(changed_keys(config) & idle.keys()):
            setup.notes.append(f"{key} has no effect: {idle[key]}.")
        if "train.horizon" not in idle and (horizon := config.train.horizon) != config.rounds:
            setup.notes.append(
                f"The schedule ends in round {horizon}, by train.horizon, and the run in round "
                f"{config.rounds}. A saved config keeps its horizon when rounds changes."
            )
        return cls(setup, census, strategy, client, engine_for(client))

    @property
    def data(self) -> FederatedData:
        assert isinstance(self.census, FederatedData), "the data is on the nodes"
        return self.census

    def train(self, server_round: int) -> Metrics:
        request = self.strategy.training_request(server_round)
        return self.strategy.conclude(*self.engine.exchange(request))

    def evaluate(self, server_round: int) -> tuple[Metrics, list[float | None]]:
        """The pooled metrics, and each client's own score."""
        replies, tally = self.engine.exchange(self.strategy.evaluation_request(server_round))
        list(replies)
        return self.strategy.assess(tally)

    def findings(self, server_round: int) -> Findings | None:
        def inspect(
            content: Callable[[Clients], Broadcast], screen: Callable[[Replies], None]
        ) -> Iterator[Replies]:
            return self._ask_everyone("inspect", server_round, content, screen)

        return self.strategy.findings(inspect)

    @property
    def personalised(self) -> bool:
        state = self.client.initial_state(self.setup.architectures[0])
        return self.client.personal_weights(state) is not None

    def personal_models(self) -> Iterator[tuple[int, Tensors]]:
        """Each client's state_dict, if simulated clients have models of their own."""
        for kind, table in enumerate(self.engine.states):
            architecture, clients = self.setup.architectures[kind], self.setup.clients_of(kind)
            for rows in table.blocks(np.arange(table.count)):
                if not (stacked := self.client.personal_weights(table.read(rows))):
                    break
                for place, row in enumerate(rows):
                    weights = {name: values[place] for name, values in stacked.items()}
                    yield clients[row], architecture.state_dict(self.strategy.model | weights)

    def keep_personal_models(self, server_round: int) -> None:
        """Has each real node save its own model, on its own disk."""
        if self.personalised and not self.engine.states:
            content = Broadcast(self.strategy.model)
            list(self._ask_everyone("keep", server_round, lambda _: content, lambda _: None))

    def snapshot(self) -> Tensors:
        """Everything that a round changes, with all clients' states in memory."""
        tensors = self._server_side()
        for kind, table in enumerate(self.engine.states):
            tensors |= prefixed(f"clients/{kind}", table.read(np.arange(table.count)))
        return tensors

    def restore(self, snapshot: Tensors) -> None:
        self._restore_server_side(snapshot)
        for kind, table in enumerate(self.engine.states):
            table.write(np.arange(table.count), under(f"clients/{kind}", snapshot))

    def for_checkpoint(self) -> Tensors:
        """As `snapshot`, but in place of the clients' states an index of their file."""
        tensors = self._server_side()
        for kind, table in enumerate(self.engine.states):
            tensors |= prefixed(f"states/{kind}", table.index())
        return tensors

    def resume(self, latest: Tensors, older: Tensors) -> None:
        """From the kept checkpoints. The older one's states are left intact."""
        self._restore_server_side(latest)
        for kind, table in enumerate(self.engine.states):
            table.resume(*(under(f"states/{kind}", each) for each in (latest, older)))

    def _server_side(self) -> Tensors:
        tensors = prefixed("model", self.strategy.model) | prefixed("server", self.strategy.state)
        privacy = self.strategy.privacy
        return (
            tensors | prefixed("privacy", privacy.state if privacy else {}) | self.engine.snapshot()
        )

    def _restore_server_side(self, saved: Tensors) -> None:
        # In the order of a fresh run, on which the order of sums may depend.
        tensors = {name: saved[name].to(self.setup.config.device) for name in self._server_side()}
        self.strategy.model, self.strategy.state = under("model", tensors), under("server", tensors)
        if self.strategy.privacy:
            self.strategy.privacy.state = under("privacy", tensors)
        self.engine.restore(tensors)

    def _ask_everyone(
        self,
        task: str,
        server_round: int,
        content: Callable[[Clients], Broadcast],
        screen: Callable[[Replies], None],
    ) -> Iterator[Replies]:
        everyone = np.arange(len(self.setup.clients))
        request = Request(task, server_round, everyone, content, self.strategy.quorum, screen)
        replies, tally = self.engine.exchange(request)
        yield from replies
        if absent := listing(self.setup.clients[client] for client in sorted(tally.failures)):
            self.setup.notes.append(_ABSENT_AT_THE_END[task].format(absent))


def _idle_keys(config: Config) -> dict[str, str]:
    owners = {"ray.address": "ray", "deploy.federation": "deploy", "deploy.connection": "deploy"}
    idle = {key: f"it is for engine={own}" for key, own in owners.items() if own != config.engine}
    if config.engine == "deploy":
        idle["checkpoint.every"] = "a deployed run keeps a checkpoint of every round"
        idle["states.memory_mb"] = "each node keeps its own state"
    if config.train.schedule == "constant":
        idle |= dict.fromkeys(("train.horizon", "train.final"), "train.schedule is constant")
    if not config.faults.clients:
        idle |= dict.fromkeys(("faults.kind", "faults.scale"), "faults.clients is 0")
    return idle
