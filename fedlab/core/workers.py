"""Threads that spread clients over the cores. Results never depend on how many there are."""

import ast
import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar

import torch

from fedlab.core.devices import exact_gpu_kernels
from fedlab.support import cancellation

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Future[Any], threading.Event]
_GRACE_SECONDS = 2.0


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_for(workers: int | None, device: str) -> int:
    """A GPU runs one stack at a time, however many threads feed it."""
    return workers or (available_cores() if device == "cpu" else 1)


@contextmanager
def repeatable_arithmetic() -> Iterator[None]:
    """Torch's sums change with its thread count, so parallelism is across clients only."""
    with operator_threads(1), exact_gpu_kernels():
        yield


def keep_freed_memory() -> None:
    """Once it has freed a block this large, glibc keeps freed memory for reuse. Otherwise every
    step pays page faults for its temporaries.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


@contextmanager
def operator_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@functools.cache
def _parse_in_one_thread_at_a_time() -> None:
    """Some Pythons share the parser's depth between threads, and raise SystemError at random
    (CPython issue 106905). numpy parses the header of each array in a message.
    """
    if not (
        (3, 11, 5) <= sys.version_info < (3, 11, 8) or (3, 12) <= sys.version_info < (3, 12, 2)
    ):
        return
    parse, lock = ast.parse, threading.RLock()

    @functools.wraps(parse)
    def locked(*args: Any, **options: Any) -> Any:
        with lock:
            return parse(*args, **options)

    ast.parse = locked


class Workers:
    """Daemon threads, unlike ThreadPoolExecutor's: a client that hangs must not block the exit."""

    def __init__(self, count: int) -> None:
        keep_freed_memory()
        self.count = count
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def run(
        self, tasks: Sequence[Callable[[], T]], deadline: float | None = None
    ) -> Iterator[T | None]:
        """Each task's result in order, or None if it is not ready `deadline` seconds from now."""
        if deadline is None and min(self.count, len(tasks)) <= 1:
            yield from (task() for task in tasks)
            return
        if not self._threads:
            self._start()
        end = None if deadline is None else time.monotonic() + deadline
        # Few results wait at a time, unless one late task could hold the others back.
        ahead = 2 * self.count if deadline is None else len(tasks)
        waiting, cancelled = deque(tasks), threading.Event()
        started: deque[Future[T]] = deque()
        any_late = False
        try:
            while waiting or started:
                while waiting and len(started) < ahead:
                    started.append(Future())
                    self._jobs.put((waiting.popleft(), started[-1], cancelled))
                future = started.popleft()
                ready = wait([future], None if end is None else max(0, end - time.monotonic())).done
                any_late |= not ready
                yield future.result() if ready else None
        finally:
            cancelled.set()
            if any_late:
                self.close(wait_seconds=0)  # the next round gets threads that are free

    def close(self, wait_seconds: float = _GRACE_SECONDS) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join(wait_seconds)
        self._jobs, self._threads = SimpleQueue(), []

    def _start(self) -> None:
        _parse_in_one_thread_at_a_time()
        for _ in range(self.count):
            self._threads.append(threading.Thread(target=_work, args=[self._jobs], daemon=True))
            self._threads[-1].start()


def _work(jobs: SimpleQueue[_Job | None]) -> None:
    torch.set_num_threads(1)
    while job := jobs.get():
        task, future, cancelled = job
        cancellation.watch(cancelled)
        try:
            cancellation.stop_if_cancelled()
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
        del job, task, future  # an idle thread keeps no result alive
