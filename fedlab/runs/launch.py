"""Carries out a run in a folder of this machine, from its start or from its last checkpoint."""

import logging
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from fedlab.config.schema import Config
from fedlab.display import Display, logging_to
from fedlab.engines.row_file import DamagedRows
from fedlab.errors import InputError
from fedlab.federation import Federation
from fedlab.loop import run_to_the_end
from fedlab.metrics import Metrics
from fedlab.runs.checkpoints import Checkpoints
from fedlab.runs.folder import RunFolder, new_folder
from fedlab.runs.history import read_rows
from fedlab.runs.origin import require_same_origin
from fedlab.runs.result import Result, read_result
from fedlab.runs.sources import checksums

log = logging.getLogger(__name__)
Assemble = Callable[[Config], Federation]


def start(config: Config, assemble: Assemble, display: Display) -> Result:
    if config.out is not None:
        RunFolder(Path(config.out).expanduser()).require_unused()
    federation = assemble(config)
    with new_folder(config.out, f"{config.method.name}-{config.data.name}") as folder:
        _keep_states(federation, Checkpoints(folder.path))
        return _carry_out(federation, folder, [], display)


def go_on(config: Config, folder: RunFolder, assemble: Assemble, display: Display) -> Result:
    """The caller holds the folder's lock."""
    checkpoint = (checkpoints := Checkpoints(folder.path)).latest()
    done = checkpoint.round if checkpoint else 0
    if config.rounds < done:
        raise InputError(f"rounds={config.rounds}, but the run has already done {done}.")
    if folder.is_complete(config.rounds):
        log.info("The run is complete. To extend it, add rounds=N.")
        return read_result(folder)
    rows = read_rows(folder.path, done)
    federation = assemble(config)
    _keep_states(federation, checkpoints)
    if checkpoint:
        require_same_origin(checkpoint, federation)
        try:
            federation.resume(checkpoint.tensors, checkpoints.before_latest())
        except DamagedRows as error:
            raise checkpoints.damaged(str(error)) from None
    log.info("Resuming after round %d." if done else "No checkpoint: %d rounds are kept.", done)
    return _carry_out(federation, folder, rows, display)


def _keep_states(federation: Federation, checkpoints: Checkpoints) -> None:
    for kind, table in enumerate(federation.engine.states):
        table.keep_in(checkpoints.states_file(kind))


def _carry_out(
    federation: Federation, folder: RunFolder, rows: list[Metrics], display: Display
) -> Result:
    setup, config = federation.setup, federation.setup.config
    sources, earlier = checksums(config), folder.read_summary().get("sources", {}) if rows else {}
    for key in ("model.factory", "method.factory"):
        then, now = (each.get(key, "").rpartition("@")[2] for each in (earlier, sources))
        if then and then != now:
            setup.notes.append(f"The code of {key} changed during this run, and results mix both.")
            sources[key] = earlier[key] if then.endswith(now) else f"{earlier[key]}+{now}"
    folder.write_config(config)
    folder.remove_leftovers()
    with logging_to(folder.path / "run.log"):
        log.info(
            "%s on %s: %d clients (%s), %d per round, %d rounds, into %s",
            *(config.method.name, config.data.name, config.clients, config.partition.name),
            *(setup.cohort_size, config.rounds, folder.path),
        )
        for architecture, path in zip(setup.architectures, federation.engine.paths):
            log.info("Path for %s: %s", architecture.label, path)
        for note in setup.notes:
            log.warning("%s", note)
        shown = len(setup.notes)
        with display.progress(rows, config.rounds) as on_round, closing(federation.engine):
            summary = run_to_the_end(federation, folder, rows, on_round, sources)
        for note in summary["notes"][shown:]:
            log.warning("%s", note)
    return read_result(folder)
