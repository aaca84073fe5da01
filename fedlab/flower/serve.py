"""What our ServerApp does with the grid that Flower gives it."""

import time
from collections.abc import Sequence
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid

from fedlab.config.compose import compose
from fedlab.config.methods import method_of
from fedlab.config.schema import Config
from fedlab.data.census import Census
from fedlab.data.load import load_data
from fedlab.deploy.server import serve_deployed
from fedlab.devices import check_device
from fedlab.display import Display
from fedlab.engines.messages import MessageEngine
from fedlab.federation import Federation
from fedlab.flower import private, ray_guard
from fedlab.flower.app_folder import keys_in, read_settings
from fedlab.flower.roster import POLL_SECONDS, Roster
from fedlab.runs import launch
from fedlab.runs.result import result_text
from fedlab.setup import check_setup, make_setup
from fedlab.strategy import Strategy
from fedlab.workers import single_threaded_operators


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
    with display.showing_log(), single_threaded_operators():
        config = compose([*keys, f"engine={engine}"], read_settings(folder))
        print(result_text(launch.start(config, assemble, display)))


def strategy_for(grid: Grid, overrides: Sequence[str]) -> Strategy:
    if private.is_ray(grid):
        _wait_for_the_simulation(grid)
    config = compose(overrides)
    roster = Roster(grid, config)
    census = Census.of(roster.gather())
    setup = make_setup(config, census)
    check_setup(setup, census)
    strategy: Strategy = method_of(config.method).strategy(setup)
    strategy.use_nodes(roster)
    return strategy


def _wait_for_the_simulation(grid: Grid) -> None:
    """Once a node answers, Ray has started and the guard has done its work."""
    while not (nodes := list(grid.get_node_ids())):
        time.sleep(POLL_SECONDS)
    grid.send_and_receive([Message(RecordDict(), nodes[0], "query.ping")], timeout=600)
    ray_guard.return_home()
