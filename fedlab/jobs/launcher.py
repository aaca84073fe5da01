"""Runs a job in a run folder, from its start or from where it stopped."""

import errno
import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fedlab.jobs.job import Job
from fedlab.report.display import logging_to
from fedlab.runs.folder import RunFolder, new_folder
from fedlab.runs.history import History, read_rows
from fedlab.runs.result import Result, read_result
from fedlab.support.errors import InputError, RunError, describe

log = logging.getLogger(__name__)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def start(job: Job) -> Result:
    if job.config.out is not None:
        RunFolder(Path(job.config.out).expanduser()).require_unused(job.writes)
    with job.resources:
        job.prepare(None)
        with new_folder(job.config.out, job.stem) as folder:
            with _explaining_a_full_disk(folder):  # first, so that a killed run can be resumed
                folder.write_config(job.config)
            return _execute(job, folder)


def resume(job: Job, folder: RunFolder) -> Result:
    """The caller holds the folder's lock."""
    with job.resources, _explaining_a_full_disk(folder):
        if job.is_complete(folder):
            hint = " To extend it, add rounds=N." if hasattr(job.config, "rounds") else ""
            hint = " It stopped early." if folder.read_summary().get("stopped_early") else hint
            log.info("The run is complete.%s", hint)
            return _completed(folder)
        job.prepare(folder)
        return _execute(job, folder)


def resume_command(folder: RunFolder) -> str:
    return f"fedlab resume {shlex.quote(str(folder.path))}"


def _execute(job: Job, folder: RunFolder) -> Result:
    shown, has_begun = set[str](), False

    def show(notes: Sequence[str]) -> None:
        for note in notes:
            if note not in shown:
                shown.add(note)
                log.warning("%s", note)

    def begin(notes: Sequence[str]) -> None:
        nonlocal has_begun
        has_begun = True
        folder.write_config(job.config)
        folder.remove_leftovers()
        running.enter_context(folder.running(job.summary("running")))
        show(notes)

    def record_ending(status: str, error: str) -> None:
        if not folder.is_complete():  # or this attempt to extend a run ended before it began
            folder.write_ending(job.summary(status, error))

    with (
        _explaining_a_full_disk(folder),
        logging_to(folder.path / "run.log"),
        ExitStack() as running,
    ):
        try:
            summary = job.run(folder, begin)
            folder.write_summary(summary)  # last: its status says that the other files are whole
            if summary["status"] == "interrupted":
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            if folder.read_summary().get("status") != "interrupted":
                record_ending("interrupted", "Stopped in the middle of its work.")
            log.warning("Interrupted. Go on with: %s", resume_command(folder))
            raise
        except Exception as error:
            log.debug("The run failed", exc_info=True)
            cause = _cause_of(error, folder)
            if has_begun or not isinstance(error, InputError):  # a refusal changes nothing
                record_ending("failed", cause)
            raise job.failed(folder, error, cause) from error
        show(job.late_notes(summary))
    del summary  # which may list a million clients, and is now read back
    return read_result(folder)


def _completed(folder: RunFolder) -> Result:
    """Return a complete run's result, and write its record of rounds anew if that is damaged."""
    damage: list[str] = []
    rows = read_rows(folder.path, folder.read_summary()["rounds"], damage)
    for note in damage:
        log.warning("%s", note)
    if damage:
        with History(folder.path, rows):
            pass
    return read_result(folder)


def _cause_of(error: Exception, folder: RunFolder) -> str:
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        begun = (folder.path / "config.yaml").exists()
        then = f"go on with {resume_command(folder)}" if begun else "run again"
        path = error.filename or folder.path
        return f"Cannot write {path}: {error.strerror}. Make room, and {then}."
    return str(error) if isinstance(error, RunError | InputError) else describe(error)


@contextmanager
def _explaining_a_full_disk(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise RunError(_cause_of(error, folder)) from error
