"""The round loop, which every method shares."""

import logging
import shlex
import time
from collections.abc import Callable
from contextlib import nullcontext
from threading import Event
from typing import Any

from fedlab.errors import RunError, describe
from fedlab.federation import Federation
from fedlab.interrupts import deferred_interrupts
from fedlab.metrics import Metrics
from fedlab.runs.checkpointing import CheckpointWriter
from fedlab.runs.folder import RunFolder
from fedlab.runs.history import History
from fedlab.runs.outputs import Outcome, summarise, write_outputs

log = logging.getLogger(__name__)


def run_to_the_end(
    federation: Federation,
    folder: RunFolder,
    rows: list[Metrics],
    on_round: Callable[[Metrics], None],
    sources: dict[str, str],
) -> dict[str, Any]:
    """Runs the rounds after `rows`, and records the outcome whatever it is. Returns the summary."""
    client_scores: list[float | None] = []
    if len(rows) == federation.setup.config.rounds:  # only the final scores and files are left
        scores, client_scores = federation.evaluate(len(rows))
        rows = [*rows[:-1], rows[-1] | scores]
    with History(folder.path, rows) as history:
        outcome = Outcome(history.rows, client_scores=client_scores, sources=sources)
        folder.write_summary(summarise(federation, outcome))
        try:
            with CheckpointWriter(federation, folder.path, history.sync) as checkpoints:
                _run_rounds(federation, history, checkpoints, outcome, on_round)
            summary = write_outputs(folder, federation, outcome)
        except KeyboardInterrupt:
            outcome.status, outcome.error = "interrupted", "Stopped in the middle of a round."
            folder.write_summary(summarise(federation, outcome))
        except Exception as error:
            log.debug("The run failed", exc_info=True)
            outcome.status = "failed"
            outcome.error = str(error) if isinstance(error, RunError) else describe(error)
            try:
                write_outputs(folder, federation, outcome)
            except OSError:  # such as the full disk that caused the failure
                log.debug("Could not record the failure", exc_info=True)
            raise RunError(f"{outcome.error} Details are in {folder.path / 'run.log'}.") from error
    if outcome.status == "interrupted":
        log.warning("Interrupted. Go on with: fedlab resume %s", shlex.quote(str(folder.path)))
        raise KeyboardInterrupt
    return summary


def _run_rounds(
    federation: Federation,
    history: History,
    checkpoints: CheckpointWriter,
    outcome: Outcome,
    on_round: Callable[[Metrics], None],
) -> None:
    config, clock = federation.setup.config, time.perf_counter()
    # Flower ends a ServerApp by SIGINT when its SuperLink is gone, and no round could finish then.
    with nullcontext(Event()) if config.engine == "deploy" else deferred_interrupts() as stop:
        for server_round in range(len(history.rows) + 1, config.rounds + 1):
            metrics = federation.train(server_round)
            outcome.client_scores = []
            if config.evaluates_after(server_round):
                scores, outcome.client_scores = federation.evaluate(server_round)
                metrics = scores | {n: v for n, v in metrics.items() if n not in scores}
            # From row to row, so that recording and checkpoints are counted too.
            before, clock = clock, time.perf_counter()
            history.append({"round": server_round, "seconds": round(clock - before, 6), **metrics})

            stopping = stop.is_set() and server_round < config.rounds
            if stopping or config.checkpoints_after(server_round):
                checkpoints.save(server_round)
            if config.engine == "deploy":  # the next round lets the nodes drop older states
                checkpoints.wait()
            on_round(history.rows[-1])
            if stopping:
                outcome.status = "interrupted"
                return
    outcome.status = "completed"
