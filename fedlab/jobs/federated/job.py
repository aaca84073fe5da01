"""A federated run whose server is on this machine."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from threading import Event

from fedlab.config.code import code_references
from fedlab.config.schema import Config
from fedlab.core.metrics import PARTIAL, Metrics
from fedlab.core.tensor_files import write_checked
from fedlab.jobs.federated import alone
from fedlab.jobs.federated.best import keep_best, return_to_best
from fedlab.jobs.federated.checkpointing import CheckpointWriter
from fedlab.jobs.federated.outputs import Progress, summarise, write_outputs
from fedlab.jobs.federated.page import write_report
from fedlab.jobs.federated.private import Ledger, erase_secrets, hide_states
from fedlab.jobs.federated.recovery import keep_states, restore
from fedlab.jobs.federated.warm_start import WarmStart
from fedlab.jobs.job import Job, Summary
from fedlab.models.build import INITIAL_WEIGHTS, own_starts, starting_as
from fedlab.report.display import Display
from fedlab.rounds.federation import Federation
from fedlab.rounds.loop import play_rounds
from fedlab.rounds.picturing import pictures_of
from fedlab.rounds.stopping import Stopping
from fedlab.runs.checkpoints import Checkpoints
from fedlab.runs.folder import RunFolder
from fedlab.runs.history import History, read_rows
from fedlab.runs.provenance import provenance_of
from fedlab.runs.sources import checksums
from fedlab.support import units
from fedlab.support.interrupts import deferred_interrupts
from fedlab.support.user_code import GIVEN, is_given

log = logging.getLogger(__name__)
Assemble = Callable[[Config], Federation]


class FederatedJob(Job):
    def __init__(
        self, config: Config, display: Display, assemble: Assemble = Federation.assemble
    ) -> None:
        super().__init__(config, display)
        self._assemble, self._is_new = assemble, True
        self._progress = Progress([])

    def is_complete(self, folder: RunFolder) -> bool:
        if self.config.privacy.name != "none":
            erase_secrets(folder.path)
        return super().is_complete(folder)

    def prepare(self, folder: RunFolder | None) -> None:
        if folder is None:
            federation, before = self._assemble(self.config), {}
        else:
            with starting_as(folder.path):
                federation, done = restore(self.config, folder.path, self._assemble)
            log.info(
                "Resuming after round %d." if done else "No checkpoint: %d rounds are kept.", done
            )
            self._progress.rows = read_rows(folder.path, done, federation.notes)
            before, self._is_new = folder.read_summary() if done else {}, False
        self.resources.callback(federation.engine.close)
        self._federation, self.config = federation, federation.setup.config
        self._stopping = Stopping.of(federation)
        if self.config.report.alone:
            alone.require_possible(federation)
        self._warm_start = WarmStart(federation)
        if folder is None:
            self._warm_start.check()
        self._progress.sources = self._sources(before.get("sources", {}))
        self._progress.provenance = provenance_of(self.config, federation.setup, before)

    def summary(self, status: str, error: str | None = None) -> Summary:
        return summarise(self._federation, self._progress, status, error)

    def run(self, folder: RunFolder, begin: Callable[[Sequence[str]], None]) -> Summary:
        federation, progress = self._federation, self._progress
        ledger = self._ready_the_folder(folder)
        self._warm_start.remember(folder.path)
        self._introduce(folder)
        begin(federation.notes)
        if self._has_ended(progress.rows):  # only the final scores and files are left
            self._score_the_last_round()
        with (
            History(folder.path, progress.rows) as history,
            self.display.progress(history.rows, self.config.rounds) as show,
            CheckpointWriter(federation, folder.path, history.sync) as checkpoints,
        ):
            progress.rows = history.rows
            if not self._has_ended(history.rows):
                self._play(folder, history, checkpoints, ledger, show)
        ledger.release(len(progress.rows))
        return self._conclude(folder)

    def _has_ended(self, rows: Sequence[Metrics]) -> bool:
        has_run_out = self._stopping is not None and self._stopping.has_run_out(rows)
        return len(rows) == self.config.rounds or has_run_out

    def _conclude(self, folder: RunFolder) -> Summary:
        federation, progress, done = self._federation, self._progress, len(self._progress.rows)
        has_ended = self._has_ended(progress.rows)
        progress.stopped_early = has_ended and done < self.config.rounds
        progress.best_round = self._stopping.best_round(progress.rows) if self._stopping else None
        if self._stopping and has_ended and not progress.best_round:
            federation.notes.append(f"No round has {self._stopping.metric}, so the last is kept.")
        if (reported := progress.best_round or done) < done:
            return_to_best(folder.path, federation, reported)
            progress.client_scores = federation.evaluate(reported)[1]
        findings = write_outputs(folder.path, federation, reported)
        federation.notes.extend(findings.notes if findings else ())
        is_shown = bool(progress.client_scores) and not federation.privacy
        pictures = pictures_of(federation, reported) if is_shown else {}
        if self.config.report.alone and has_ended:
            with starting_as(folder.path):
                progress.alone = alone.scores_alone(federation)
        summary = self.summary("completed" if has_ended else "interrupted")
        summary["metrics"] |= findings.metrics if findings else {}
        write_report(folder.path, summary, progress.rows, federation, findings, pictures)
        return summary

    def failed(self, folder: RunFolder, error: Exception, cause: str) -> Exception:
        # The state may be half a round on, so no model is written. The report may fail too.
        with suppress(Exception):
            if not folder.is_complete():
                summary, rows = self.summary("failed", cause), self._progress.rows
                write_report(folder.path, summary, rows, self._federation, None, {})
        return super().failed(folder, error, cause)

    def _play(
        self,
        folder: RunFolder,
        history: History,
        checkpoints: CheckpointWriter,
        ledger: Ledger,
        show: Callable[[Metrics], None],
    ) -> None:
        is_remote = self._federation.engine.is_remote
        rounds = play_rounds(self._federation, len(history.rows) + 1, ledger.release)
        # Flower ends a ServerApp by SIGINT when its SuperLink is gone, and no round could finish.
        with nullcontext(Event()) if is_remote else deferred_interrupts() as stop:
            for row, self._progress.client_scores in rounds:
                history.append(row)
                stopping, server_round = stop.is_set(), len(history.rows)
                if self._stopping and self._stopping.best_round(history.rows) == server_round:
                    checkpoints.wait()
                    keep_best(folder.path, self._federation, self._stopping, history.rows)
                stopping |= self._has_ended(history.rows)
                if stopping or is_remote or checkpoints.is_due(server_round):
                    checkpoints.save(server_round)
                show(row)
                if stopping:
                    return

    def _sources(self, earlier: dict[str, str]) -> dict[str, str]:
        sources = checksums(self.config)
        if is_given(getattr(self.config.data, "factory", "")):
            sources["data.factory"] = f"{GIVEN}data@{self._federation.data.checksum}"
        for key, reference in dict(code_references(self.config.as_dict())).items():
            if is_given(reference) and key.endswith(".factory") and key in earlier:
                sources[key] = earlier[key]  # the checkpoint is held to the data and the model
            then, now = (each.get(key, "").rpartition("@")[2] for each in (earlier, sources))
            if then and then != now:
                note = f"The code of {key} changed during this run, and results mix both."
                self._federation.notes.append(note)
                sources[key] = earlier[key] if then.endswith(now) else f"{earlier[key]}+{now}"
        return sources | {key: v for key, v in earlier.items() if key == "model.weights"}

    def _ready_the_folder(self, folder: RunFolder) -> Ledger:
        federation, done = self._federation, len(self._progress.rows)
        if self._is_new:
            keep_states(federation, folder.path)
        starts = own_starts(self.config, federation.setup.architectures)
        if starts and not (folder.path / INITIAL_WEIGHTS).exists():
            write_checked(folder.path / INITIAL_WEIGHTS, starts, {})
        if federation.privacy:
            hide_states(folder.path, federation.personalised and not federation.engine.is_remote)
        ledger, checkpoints = Ledger(folder, federation, done), Checkpoints(folder.path)
        for damaged in (each for each in checkpoints.rounds() if each > done):
            checkpoints.remove(damaged)
        return ledger

    def _introduce(self, folder: RunFolder) -> None:
        setup, config = self._federation.setup, self.config
        log.info(
            "%s on %s: %d clients (%s), %d per round, %d rounds, into %s",
            *(config.method.name, config.data.name, config.clients, config.partition.name),
            *(self._federation.server.replies_per_round, config.rounds, folder.path),
        )
        if setup.task.layout.task and not getattr(config.data, "is_text", False):
            # It was posed by the user's own targets.
            count, has_classes = setup.task.layout.outputs, setup.task.layout.kind == "classes"
            what = f"{count} classes" if has_classes else units.counted(count, "output")
            log.info("The task is %s, with %s.", setup.task.name, what)
        for architecture, path in zip(setup.architectures, self._federation.engine.paths):
            log.info("Path for %s: %s", architecture.label, path)

    def _score_the_last_round(self) -> None:
        federation, rows = self._federation, self._progress.rows
        scores, self._progress.client_scores = federation.evaluate(len(rows))
        earlier = {
            n
            for n in rows[-1]
            if federation.setup.is_score(n) or n.startswith((PARTIAL, "unscored_"))
        }
        kept = {name: v for name, v in rows[-1].items() if name in scores or name not in earlier}
        rows[-1] = kept | scores | federation.server.spent(len(rows))
