"""A method's two halves, its data and its engine, put together from a config."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from fedlab.composing.federated import changed_keys
from fedlab.config import catalog
from fedlab.config.schema import Config
from fedlab.core.devices import check_device
from fedlab.core.findings import Findings
from fedlab.core.memory import explaining_failed_allocations
from fedlab.core.metrics import PARTIAL, Metrics
from fedlab.core.payload import Broadcast, Clients, Replies, Tensors, prefixed, under
from fedlab.data.census import Census
from fedlab.data.federated import FederatedData
from fedlab.engines.base import Engine
from fedlab.method.answering import is_personalised, methods_own, personal_weights
from fedlab.method.asynchronous import AsynchronousStrategy
from fedlab.method.client import Client
from fedlab.method.lookup import Method, method_of
from fedlab.method.strategy import Strategy
from fedlab.pieces import faults
from fedlab.pieces.privacy import PrivateMean
from fedlab.pieces.records import RecordAccountant
from fedlab.rounds.events import EventScheduler
from fedlab.rounds.live import LiveScheduler
from fedlab.rounds.metrics import evaluation_metrics
from fedlab.rounds.scheduler import Scheduler
from fedlab.rounds.server import Server
from fedlab.rounds.timed import TimedScheduler
from fedlab.rounds.verdict import scale_of_inputs
from fedlab.setup import Setup, check_setup, make_setup
from fedlab.stacking.choose import choose_network
from fedlab.support.errors import InputError, describe, listing
from fedlab.tasks.lookup import load_data
from fedlab.tasks.pooling import scores_by_client
from fedlab.training.attacks import Attack
from fedlab.training.cohort import Cohort
from fedlab.wire.exchange import Diverged, Request, RoundStats

_ABSENT_AT_THE_END = {
    "inspect": "The method's own results lack these clients, which did not answer: {}.",
    "keep": "These nodes did not save their final model: {}. One more round would do that.",
}
SCHEDULER = "scheduler"  # the prefix of its part of a checkpoint
_SIMULATORS = {"local": "LocalEngine", "messages": "MessageEngine", "ray": "RayEngine"}


@dataclass(frozen=True)
class Federation:
    setup: Setup
    census: FederatedData | Census  # the data itself in a simulation
    server: Server
    client: Client
    engine: Engine
    scheduler: Scheduler
    notes: list[str]  # for the log and the report; they grow as the run goes

    @classmethod
    def assemble(
        cls, config: Config, method: Method | None = None, data: FederatedData | None = None
    ) -> "Federation":
        """A simulation. Reads and checks everything, and writes nothing."""
        if config.engine not in _SIMULATORS:
            raise InputError(f"engine={config.engine} is for fedlab run. This needs a simulation.")
        check_device(config.device)
        module = import_module(f"fedlab.engines.{config.engine}")
        with explaining_failed_allocations(config):
            data = data or load_data(config)
        data = data.pooled() if catalog.pools(config.method.name) else data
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
        with explaining_failed_allocations(config):
            setup = make_setup(config, census)
            check_setup(setup, census)
            strategy, client = _halves(method or method_of(config.method), setup)
            server = Server(strategy)
            notes = [*setup.notes, *server.notes, *_idle_notes(config, strategy, client, census)]
            engine = engine_for(client)
            try:
                return cls(setup, census, server, client, engine, _scheduler(server, engine), notes)
            except InputError:
                engine.close()
                raise

    @property
    def strategy(self) -> Strategy:
        return self.server.strategy

    @property
    def privacy(self) -> PrivateMean | RecordAccountant | None:
        aggregator = self.server.aggregator
        return aggregator if isinstance(aggregator, PrivateMean) else self.server.accountant

    @property
    def data(self) -> FederatedData:
        assert isinstance(self.census, FederatedData), "the data is on the nodes"
        return self.census

    def train(self, server_round: int) -> Metrics:
        with self._explaining_divergence():
            metrics = self.server.conclude(*self.scheduler.exchange(server_round))
        if catalog.pools(self.setup.config.method.name):  # one machine holds everything
            metrics |= {"bytes_up": 0, "bytes_down": 0}
        return metrics | self.scheduler.metrics()

    def evaluate(self, server_round: int) -> tuple[Metrics, list[float | None]]:
        """The pooled metrics, and each client's own score."""
        metrics, by_client = self.server.assess(
            self._answered(self.server.evaluation_request(server_round))
        )
        if self.client.scores_global_model and not self.setup.config.has_noisy_scores:
            request = self.server.global_evaluation_request(server_round, self.strategy.model)
            metrics |= self.server.global_scores(stats := self._answered(request))
            metrics["eval_bytes_down"] += stats.bytes_down
        return metrics, by_client

    def _answered(self, request: Request) -> RoundStats:
        replies, stats = self.engine.ask(request)
        with self._explaining_divergence():
            list(replies)
        return stats

    def scores_by_client(self, scores: list[float | None]) -> dict[str, dict[int, float]]:
        """Return all that the latest evaluation says of single clients, given their `scores`."""
        task, totals = self.setup.task, self.server.evaluated
        main = {client: score for client, score in enumerate(scores) if score is not None}
        return (scores_by_client(task, totals) if totals and scores else {}) | {
            task.client_metric: main
        }

    def findings(self, server_round: int) -> Findings | None:
        absent: set[int] = set()

        def inspect(
            content: Callable[[Clients], Broadcast], screen: Callable[[Replies], None]
        ) -> Iterator[Replies]:
            absent.update((yield from self._ask_everyone("inspect", server_round, content, screen)))

        def score(weights: Tensors) -> Metrics:
            stats = self._answered(self.server.global_evaluation_request(server_round, weights))
            return evaluation_metrics(self.strategy.assess(stats.totals)[0], stats)

        if not (self.setup.config.sums_securely or self.setup.config.has_noisy_scores):
            self.server.score = score
        if (findings := self.strategy.findings(inspect)) and absent:
            return replace(findings, metrics={PARTIAL + n: v for n, v in findings.metrics.items()})
        return findings

    @property
    def personalised(self) -> bool:
        return is_personalised(self.client, self.client.initial_state(self.setup.architectures[0]))

    def personal_models(self, server_round: int = 0) -> Iterator[tuple[int, Tensors]]:
        """Each client's state_dict, if simulated clients have models of their own.

        A method that adapts makes them as it did for the evaluation of `server_round`.
        """
        for index, table in enumerate(self.engine.states if self.personalised else ()):
            architecture, clients = self.setup.architectures[index], self.setup.clients_of(index)
            network = choose_network(architecture) if self.client.adapts else None
            for rows in (
                np.arange(table.count)[:, None] if network else table.blocks(np.arange(table.count))
            ):
                state, ids = table.read(rows), clients.start + clients.step * rows
                if network:
                    cohort = Cohort(ids, server_round, self.setup.config.seed, self.data, network)
                    sent = self.strategy.for_evaluation(ids)
                    stacked = personal_weights(self.client, cohort, sent, state)
                else:
                    stacked = self.client.personal_weights(methods_own(state)) or {}
                for place, client in enumerate(ids.tolist()):
                    weights = {name: values[place] for name, values in stacked.items()}
                    yield client, architecture.state_dict(self.strategy.model | weights)

    def keep_personal_models(self, server_round: int) -> None:
        """Has each real node save its own model, on its own disk."""
        if self.personalised and self.engine.is_remote:
            model = Broadcast(self.strategy.model)
            content = self.strategy.for_evaluation if self.client.adapts else lambda _: model
            list(self._ask_everyone("keep", server_round, content, lambda _: None))

    def snapshot(self) -> Tensors:
        """Everything that a round changes, with all clients' states in memory."""
        tensors = self._server_side()
        for index, table in enumerate(self.engine.states):
            tensors |= prefixed(f"clients/{index}", table.read(np.arange(table.count)))
        return tensors

    def restore(self, snapshot: Tensors) -> None:
        self._restore_server_side(snapshot)
        for index, table in enumerate(self.engine.states):
            table.write(np.arange(table.count), under(f"clients/{index}", snapshot))

    def for_checkpoint(self) -> Tensors:
        """Return a snapshot that holds an index into the file of states, and not the states."""
        tensors = self._server_side()
        for index, table in enumerate(self.engine.states):
            tensors |= prefixed(f"states/{index}", table.index())
        return tensors

    def resume(self, latest: Tensors, older: Tensors) -> None:
        """Restore the latest checkpoint, and protect the states of the older one."""
        self._restore_server_side(latest)
        for index, table in enumerate(self.engine.states):
            table.resume(*(under(f"states/{index}", each) for each in (latest, older)))

    @contextmanager
    def _explaining_divergence(self) -> Iterator[None]:
        try:
            yield
        except Diverged as error:
            if attackers := self.setup.config.faults.clients:
                raise Diverged(f"{error} The cause may be faults.clients={attackers}.") from error
            if cause := scale_of_inputs(self.setup, self.census):
                raise Diverged(f"{error} {cause}") from error
            raise

    def _server_side(self) -> Tensors:
        tensors = prefixed("model", self.strategy.model) | prefixed("server", self.strategy.state)
        tensors |= prefixed("aggregator", self.server.aggregator.state)
        if self.server.accountant:
            tensors |= prefixed("accountant", self.server.accountant.state)
        return tensors | prefixed(SCHEDULER, self.scheduler.snapshot()) | self.engine.snapshot()

    def _restore_server_side(self, saved: Tensors) -> None:
        # In the order of a fresh run, on which the order of sums may depend.
        names = [name for name in self._server_side() if not name.startswith(f"{SCHEDULER}/")]
        names += [name for name in saved if name.startswith(f"{SCHEDULER}/")]
        tensors = {name: saved[name].to(self.setup.config.device) for name in names}
        self.strategy.model, self.strategy.state = under("model", tensors), under("server", tensors)
        self.server.aggregator.state = under("aggregator", tensors)
        if self.server.accountant:
            self.server.accountant.state = under("accountant", tensors)
        self.engine.restore(tensors)
        self.scheduler.restore(under(SCHEDULER, tensors))

    def _ask_everyone(
        self,
        kind: str,
        server_round: int,
        content: Callable[[Clients], Broadcast],
        screen: Callable[[Replies], None],
    ) -> Generator[Replies, None, list[int]]:
        """Yield the replies, and return the clients that gave none."""
        everyone = np.arange(len(self.setup.clients))
        request = Request(kind, server_round, everyone, content, self.server.quorum, screen)
        replies, stats = self.engine.exchange(request)
        yield from replies
        if absent := listing(self.setup.clients[client] for client in sorted(stats.failures)):
            self.notes.append(_ABSENT_AT_THE_END[kind].format(absent))
        return sorted(stats.failures)


def _scheduler(server: Server, engine: Engine) -> Scheduler:
    if isinstance(server.strategy, AsynchronousStrategy):
        return (LiveScheduler if engine.is_remote else EventScheduler)(server, engine)
    return (Scheduler if server.setup.config.clock.name == "none" else TimedScheduler)(
        server, engine
    )


def _halves(method: Method, setup: Setup) -> tuple[Strategy, Client]:
    try:
        return method.halves(setup)
    except Exception as error:
        if isinstance(error, InputError) or setup.config.method.name != "custom":
            raise
        raise InputError(f"Setting up your method raised {describe(error)}") from error


def _idle_notes(
    config: Config, strategy: Strategy, client: Client, census: FederatedData | Census
) -> list[str]:
    """Return a note for each key that the user set, and that changes nothing in this run."""
    idle = client.idle_keys() | census.idle_keys | _idle_keys(config)
    if isinstance(strategy, AsynchronousStrategy):
        idle |= strategy.idle_keys()
    if config.attack.eps is None and not Attack.for_scoring(client.setup.config):
        idle["attack.norm"] = "there is no radius in attack.eps"
    notes = [f"{k} has no effect: {idle[k]}." for k in sorted(changed_keys(config) & idle.keys())]
    if "train.horizon" not in idle and (horizon := config.train.horizon) != config.rounds:
        notes.append(
            f"The schedule ends in round {horizon}, by train.horizon, and the run in round "
            f"{config.rounds}. A saved config keeps its horizon when rounds changes."
        )
    return notes


def _idle_keys(config: Config) -> dict[str, str]:
    owners = {"ray.address": "ray", "deploy.federation": "deploy", "deploy.connection": "deploy"}
    idle = {key: f"it is for engine={own}" for key, own in owners.items() if own != config.engine}
    if config.engine == "deploy":
        idle["checkpoint.every"] = "a deployed run keeps a checkpoint of every round"
        idle["states.memory_mb"] = "each node keeps its own state"
    if config.train.schedule == "constant":
        idle |= dict.fromkeys(("train.horizon", "train.final"), "train.schedule is constant")
    if getattr(config.clock, "availability", None) == 1:
        idle["clock.period"] = "clock.availability is 1"
    if not getattr(config.privacy, "quantile", True):
        idle |= {f"privacy.{k}": "it is for privacy.quantile" for k in ("clip_rate", "count_noise")}
    if config.protects_records:
        idle["train.shuffle"] = "privacy=records draws each batch at random"
        if not config.has_noisy_scores:
            idle["privacy.score_clip"] = "the scores have no noise"
    if config.train.update:
        keys = ("optimizer", "lr", "momentum", "weight_decay", "schedule", "warmup")
        idle |= {f"train.{key}": "your training loop has its own optimizer" for key in keys}
    return idle | faults.idle_keys(config.faults)
