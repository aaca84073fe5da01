"""What our ServerApp does with the grid that Flower gives it."""

import time
from collections.abc import Sequence
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid

from fedlab.composing.federated import compose
from fedlab.config.schema import Config
from fedlab.core.devices import check_device
from fedlab.core.workers import repeatable_arithmetic
from fedlab.data.census import Census
from fedlab.deploy.server import serve_deployed
from fedlab.engines.messages import MessageEngine
from fedlab.flower.bridge import Bridge
from fedlab.jobs import launcher
from fedlab.jobs.federated.job import FederatedJob
from fedlab.method.asynchronous import AsynchronousStrategy
from fedlab.method.lookup import method_of
from fedlab.method.strategy import Strategy
from fedlab.nodes.app_folder import keys_in, read_settings
from fedlab.report.display import Display
from fedlab.rounds.federation import Federation
from fedlab.rounds.server import Server
from fedlab.runs.result import result_text
from fedlab.setup import check_setup, make_setup
from fedlab.support.errors import InputError
from fedlab.tasks.lookup import load_data
from fedlab.wire import private, ray_guard
from fedlab.wire.post import require_agreement
from fedlab.wire.roster import POLL_SECONDS, Roster


def serve(folder: Path | None, grid: Grid, context: Context) -> None:
    keys = keys_in(context.run_config)
    if private.is_deployment(grid):
        serve_deployed(compose([*keys, "engine=deploy"], read_settings(folder)), grid, context)
        return
    _wait_for_the_simulation(grid)
    engine = "ray" if private.is_ray(grid) else "messages"

    def assemble(config: Config) -> Federation:
        check_device(config.device)
        data = load_data(config)
        return Federation.around(config, data, lambda client: MessageEngine(client, data, grid))

    display = Display(quiet=False)
    with display.showing_log(), repeatable_arithmetic():
        config = compose([*keys, f"engine={engine}"], read_settings(folder))
        print(result_text(launcher.start(FederatedJob(config, display, assemble))))


def strategy_for(grid: Grid, overrides: Sequence[str]) -> Strategy:
    if private.is_ray(grid):
        _wait_for_the_simulation(grid)
    config = compose(overrides)
    roster = Roster(grid, config)
    census = Census.of(roster.gather(), config)
    setup = make_setup(config, census)
    check_setup(setup, census)
    server = Server(method_of(config.method).halves(setup)[0])
    if (
        config.clock.name != "none"
        or config.faults.is_attack
        or config.sums_securely
        or isinstance(server.strategy, AsynchronousStrategy)
    ):
        raise InputError(
            "Flower's own round loop has no clock, attackers, secure sums or asynchronous rounds. "
            "Use fedlab run, or an app from fedlab app."
        )
    require_agreement(setup, roster)
    Bridge(server, roster)
    return server.strategy


def _wait_for_the_simulation(grid: Grid) -> None:
    """Once a node answers, Ray has started and the guard has done its work."""
    while not (nodes := list(grid.get_node_ids())):
        time.sleep(POLL_SECONDS)
    grid.send_and_receive([Message(RecordDict(), nodes[0], "query.ping")], timeout=600)
    ray_guard.return_home()
