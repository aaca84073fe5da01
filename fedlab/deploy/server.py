"""A deployed run on the server: its folder lives beside the SuperLink, under the run's name."""

import logging
import uuid
from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid

from fedlab import stored_json
from fedlab.config.schema import Config
from fedlab.data.census import Census, Description
from fedlab.deploy.relay import Relay
from fedlab.devices import check_device
from fedlab.display import Display
from fedlab.engines.deployed import DeployedEngine
from fedlab.errors import InputError, RunError
from fedlab.federation import Federation
from fedlab.flower import private
from fedlab.flower.node_state import require_run_name
from fedlab.flower.roster import Roster
from fedlab.runs import launch
from fedlab.runs.folder import RunFolder
from fedlab.runs.result import Result, result_text
from fedlab.workers import single_threaded_operators

log = logging.getLogger(__name__)
_NODES = "nodes.json"
_HANDOVER_SECONDS = 120  # for an earlier attempt at the run to notice that it was stopped


def serve_deployed(config: Config, grid: Grid, context: Context) -> None:
    given, submitted = (str(context.run_config.get(key, "")) for key in ("run-name", "submitted"))
    name = require_run_name(given or uuid.uuid4().hex)
    folder = private.flower_home() / "fedlab" / "runs" / name
    if not submitted:
        print(f"To resume this run: flwr run ... -c 'run-name=\"{name}\"'")
        print(result_text(carry_out(config, grid, folder, Display(quiet=False))))
        return
    relay = Relay(partial(private.push_log, grid))
    send_folder = partial(relay.send_folder, folder, config.privacy.name == "none")  # its secret
    try:
        if submitted == "with rounds" and not (folder / "config.yaml").exists():
            raise InputError(f"This server does not hold the run: there is no {folder}.")
        carry_out(config, grid, folder, relay)
    except InputError as error:
        relay.tell(end=None, refused=str(error))
        raise
    except RunError as error:
        reason = str(error).removesuffix(f" Details are in {folder / 'run.log'}.")
        relay.tell(end=send_folder(), error=reason)
        raise
    relay.tell(end=send_folder())


def carry_out(config: Config, grid: Grid, folder: Path, display: Display) -> Result:
    """Starts the run that is named as the folder is, or goes on with it."""

    def assemble(config: Config) -> Federation:
        check_device(config.device)
        known = _read_nodes(folder) if (folder / "config.yaml").exists() else None
        roster = Roster(grid, config, known)
        census = Census.of(known or roster.gather())
        federation = Federation.around(
            config, census, lambda client: DeployedEngine(client.setup, census, roster, folder.name)
        )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        nodes = [node.model_dump() for node in census.nodes]
        stored_json.write(folder / _NODES, {"nodes": nodes})
        return federation

    config = config.model_copy(update={"out": str(folder)})
    with display.showing_log(), single_threaded_operators():
        if not (folder / "config.yaml").exists():
            return launch.start(config, assemble, display)
        with (run_folder := RunFolder(folder)).locked(_HANDOVER_SECONDS):
            return launch.go_on(config, run_folder, assemble, display)


def _read_nodes(folder: Path) -> list[Description]:
    """As they were when the run began, so that a resume need not wait for all of them."""
    return stored_json.read(folder / _NODES, lambda nodes: [Description(**n) for n in nodes])
