"""Starting and resuming runs."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedlab.config.compose import compose
from fedlab.config.files import read_config
from fedlab.config.overrides import split
from fedlab.display import Display, logging_to
from fedlab.errors import InputError, listing, suggest
from fedlab.federation import Federation
from fedlab.loop import run_to_the_end
from fedlab.metrics import Metrics
from fedlab.runs.checkpoints import Checkpoints
from fedlab.runs.folder import RunFolder, make_folder
from fedlab.runs.history import read_rows
from fedlab.runs.origin import RESUMABLE_KEYS, require_same_origin
from fedlab.workers import single_threaded_operators

__all__ = ["Result", "resume", "run"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """A finished run."""

    folder: Path
    metrics: dict[str, float]  # of the last round
    history: list[Metrics] = field(repr=False)  # the rows of metrics.jsonl
    summary: dict[str, Any] = field(repr=False)  # the content of summary.json


def run(
    *overrides: str, config: str | os.PathLike[str] | None = None, quiet: bool = False
) -> Result:
    """Runs an experiment, as in `run("method=rfl", "rounds=5")`.

    `config` names a YAML file of keys, such as an earlier run's config.yaml; the overrides win
    over it. Raises InputError before any work starts, or RunError if the run cannot finish.
    """
    display = Display(quiet)
    with display.showing_log(), single_threaded_operators():
        settings = compose(overrides, None if config is None else read_config(Path(config)))
        if settings.out is not None:
            RunFolder(Path(settings.out).expanduser()).require_unused()
        federation = Federation.assemble(settings)
        folder = RunFolder(
            make_folder(settings.out, f"{settings.method.name}-{settings.data.name}")
        )
        with folder.locked():
            folder.require_unused()  # again: another process may have got there meanwhile
            return _carry_out(federation, folder, [], display)


def resume(folder: str | os.PathLike[str], *overrides: str, quiet: bool = False) -> Result:
    """Goes on from a run's last checkpoint, as in `resume("runs/first", "rounds=50")`."""
    for key in split(overrides):
        if key not in RESUMABLE_KEYS:
            raise InputError(
                f"{key} cannot change when a run resumes.{suggest(key, RESUMABLE_KEYS)} "
                f"These can: {listing(RESUMABLE_KEYS)}."
            )
    run_folder = RunFolder(Path(folder).expanduser())
    run_folder.require_run()
    display = Display(quiet)
    with display.showing_log(), single_threaded_operators(), run_folder.locked():
        summary = run_folder.read_summary()
        settings = compose(overrides, run_folder.read_config())
        checkpoint = Checkpoints(run_folder.path).latest()
        done = checkpoint.round if checkpoint else 0
        if settings.rounds < done:
            raise InputError(f"rounds={settings.rounds}, but the run has already done {done}.")
        if summary.get("status") == "completed" and summary.get("rounds") == settings.rounds:
            log.info("The run is complete. To extend it, add rounds=N.")
            return _result(run_folder, summary, read_rows(run_folder.path, settings.rounds))
        rows = read_rows(run_folder.path, done)
        federation = Federation.assemble(settings)
        if checkpoint:
            require_same_origin(checkpoint, federation)
            federation.restore(checkpoint.tensors)
        log.info("Resuming after round %d." if done else "No checkpoint: %d rounds are kept.", done)
        return _carry_out(federation, run_folder, rows, display)


def _carry_out(
    federation: Federation, folder: RunFolder, rows: list[Metrics], display: Display
) -> Result:
    setup, config = federation.setup, federation.setup.config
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
        with display.progress(len(rows), config.rounds) as on_round:
            summary = run_to_the_end(federation, folder, rows, on_round)
        for note in summary["notes"][len(setup.notes) :]:
            log.warning("%s", note)
    return _result(folder, folder.read_summary(), read_rows(folder.path, config.rounds))


def _result(folder: RunFolder, summary: dict[str, Any], rows: list[Metrics]) -> Result:
    return Result(folder.path.absolute(), summary["metrics"], rows, summary)
