"""A deployed run on the server: its folder lives beside the SuperLink, under the run's name."""

import logging
import uuid
from functools import partial
from pathlib import Path
from typing import get_args

from flwr.app import Context
from flwr.serverapp import Grid

from fedlab.config.schema import Config, RunProtocol
from fedlab.core.devices import check_device
from fedlab.core.workers import repeatable_arithmetic
from fedlab.data.census import Census, Description
from fedlab.deploy.held_runs import runs_folder
from fedlab.deploy.relay import Relay
from fedlab.engines.deployed import DeployedEngine
from fedlab.jobs import launcher
from fedlab.jobs.federated.job import FederatedJob
from fedlab.jobs.federated.private import erase_secrets_below
from fedlab.nodes.states import require_run_name
from fedlab.report.display import Display
from fedlab.rounds.federation import Federation
from fedlab.runs.folder import RunFolder
from fedlab.runs.result import Result, result_text
from fedlab.support import stored_json
from fedlab.support.errors import InputError, RunError
from fedlab.wire import private
from fedlab.wire.post import require_agreement
from fedlab.wire.roster import Roster

log = logging.getLogger(__name__)
_NODES = "nodes.json"
_LATEST_PROTOCOL = max(get_args(RunProtocol))
_HANDOVER_SECONDS = 120  # for an earlier attempt at the run to notice that it was stopped


def serve_deployed(config: Config, grid: Grid, context: Context) -> None:
    private.retry_objects_sooner()
    given, submitted = (str(context.run_config.get(key, "")) for key in ("run-name", "submitted"))
    name = require_run_name(given or uuid.uuid4().hex)
    folder = runs_folder() / name
    if not submitted:
        print(f"To resume this run: flwr run ... -c 'run-name=\"{name}\"'")
        print(result_text(execute(config, grid, folder, Display(quiet=False))))
        return
    relay = Relay(partial(private.push_log, grid))
    # A private run's checkpoint from release 0.1.0 holds the secret of its noise.
    by_gate = context.run_config.get("results") == "by the gate"
    send_folder = partial(relay.send_folder, folder, config.privacy.name == "none", by_gate)
    try:
        if submitted == "with rounds" and not (folder / "config.yaml").exists():
            raise InputError(f"This server does not hold the run: there is no {folder}.")
        execute(config, grid, folder, relay)
    except InputError as error:
        relay.tell(end=None, refused=str(error))
        raise
    except RunError as error:
        reason = str(error).removesuffix(f" Details are in {folder / 'run.log'}.")
        relay.tell(end=send_folder(), error=reason)
        raise
    relay.tell(end=send_folder())


def execute(config: Config, grid: Grid, folder: Path, display: Display) -> Result:
    """Starts the run that is named as the folder is, or goes on with it."""

    def assemble(config: Config) -> Federation:
        check_device(config.device)
        known = None if is_new else _read_nodes(folder)
        roster = Roster(grid, config, known)
        census = Census.of(known or roster.gather(), config)
        federation = Federation.around(
            config, census, lambda client: DeployedEngine(client.setup, census, roster, folder.name)
        )
        if known is None:
            require_agreement(federation.setup, roster)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        nodes = [node.model_dump() for node in census.nodes]
        stored_json.write(folder / _NODES, {"nodes": nodes})
        return federation

    erase_secrets_below(folder.parent)
    # The stored run decides, and never the app. The nodes learn it from each message.
    is_new = not (folder / "config.yaml").exists()
    protocol = _LATEST_PROTOCOL if is_new else RunFolder(folder).read_config()["protocol"]
    config = config.model_copy(update={"out": str(folder), "protocol": protocol})
    job = FederatedJob(config, display, assemble)
    with display.showing_log(), repeatable_arithmetic():
        if is_new:
            return launcher.start(job)
        with (run_folder := RunFolder(folder)).locked(_HANDOVER_SECONDS):
            return launcher.resume(job, run_folder)


def _read_nodes(folder: Path) -> list[Description]:
    """Return the nodes as they were at the start, so that a resume need not wait for all."""
    return stored_json.read(folder / _NODES, lambda nodes: [Description(**n) for n in nodes])
