"""What a running recipe writes through: its finished parts, its metrics and its files."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from fedlab.core import saving
from fedlab.core.tensor_files import read_checked
from fedlab.core.workers import operator_threads, repeatable_arithmetic
from fedlab.runs.history import History
from fedlab.support import atomic
from fedlab.support.errors import InputError

log = logging.getLogger(__name__)
Name = TypeVar("Name")
Result = TypeVar("Result")
# From a finished part's name and result to a line for the user, or to nothing.
Tell = Callable[[Any, Any], str | None] | None
_PART, _PROGRESS_SECONDS = "part of a run", 10


class Work:
    def __init__(self, folder: Path, history: History, workers: int) -> None:
        self.folder, self._history = folder, history
        self._workers, self._clock = workers, time.perf_counter()

    def parts(
        self, stage: str, jobs: Mapping[Name, Callable[[], Result]], tell: Tell = None
    ) -> dict[Name, Result]:
        """Each job's result, which `fedlab.core.saving` must be able to hold.

        A job that finished before a resume is not repeated. The others run in processes of one
        thread each, so the number of workers changes no bit.
        """
        return self._finish(stage, jobs, self._run, tell)

    def parts_here(
        self, stage: str, jobs: Mapping[Name, Callable[[], Result]], tell: Tell = None
    ) -> dict[Name, Result]:
        """As `parts`, but in this process, whose threads share one copy of a large model."""
        with operator_threads(self._workers):
            return self._finish(stage, jobs, lambda todo: enumerate(job() for job in todo), tell)

    def parts_waiting(
        self, stage: str, jobs: Mapping[Name, Callable[[], Result]], threads: int, tell: Tell = None
    ) -> dict[Name, Result]:
        """As `parts`, but in threads, for jobs that mostly wait for a server."""
        pool = ThreadPoolExecutor(threads)

        def run(todo: list[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
            places = {pool.submit(job): index for index, job in enumerate(todo)}
            return ((places[done], done.result()) for done in as_completed(places))

        try:
            return self._finish(stage, jobs, run, tell)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _finish(
        self,
        stage: str,
        jobs: Mapping[Name, Callable[[], Result]],
        run: Callable[[list[Callable[[], Result]]], Iterator[tuple[int, Result]]],
        tell: Tell,
    ) -> dict[Name, Result]:
        paths = {name: self._path(stage, name) for name in jobs}
        waiting = [name for name in jobs if not _is_finished(paths[name])]
        if jobs:
            log.info("%s: %d of %d parts to do.", stage, len(waiting), len(jobs))
        shown = time.perf_counter()
        for done, (index, result) in enumerate(run([jobs[name] for name in waiting]), 1):
            saving.save(paths[waiting[index]], _PART, result)
            if line := tell and tell(waiting[index], result):
                self.tell(line)
            if time.perf_counter() - shown > _PROGRESS_SECONDS:
                log.info("[%-20s] %d/%d", "#" * (20 * done // len(waiting)), done, len(waiting))
                shown = time.perf_counter()
        return {name: saving.load(path, _PART) for name, path in paths.items()}

    def tell(self, result: str) -> None:
        """Show a result before the run has ended."""
        log.info("So far: %s.", result)

    def record(self, metrics: Mapping[str, float]) -> None:
        """A line of metrics.jsonl, and a step in TensorBoard."""
        before, self._clock = self._clock, time.perf_counter()
        line = {"round": len(self._history.rows) + 1, "seconds": round(self._clock - before, 6)}
        numbers = {name: v if isinstance(v, int) else float(v) for name, v in metrics.items()}
        self._history.append(line | {"bytes_up": 0, "bytes_down": 0} | numbers)

    def write(self, name: str, content: str | bytes) -> None:
        atomic.write(self.folder / name, content)

    def _path(self, stage: str, name: object) -> Path:
        digest = hashlib.sha256(repr((stage, name)).encode()).hexdigest()[:16]
        return self.folder / "checkpoint" / f"part-{digest}.safetensors"

    def _run(self, jobs: list[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
        if min(self._workers, len(jobs)) <= 1:
            return (_alone(index, job) for index, job in enumerate(jobs))
        from joblib import Parallel, delayed

        pool = Parallel(self._workers, return_as="generator_unordered", batch_size=1)
        return pool(delayed(_alone)(index, job) for index, job in enumerate(jobs))


def _is_finished(part: Path) -> bool:
    if not part.exists():
        return False
    # The folder's summary has shown that its format is ours, so a newer one here is damage.
    with suppress(InputError):
        if read_checked(part):
            return True
    log.warning("%s is damaged, so that part is repeated.", part)
    return False


def _alone(index: int, job: Callable[[], Any]) -> tuple[int, Any]:
    with repeatable_arithmetic(), threadpool_limits(1):
        return index, job()
