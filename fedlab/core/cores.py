"""Lets one stack's kernels use the cores that a round has no other stacks for."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_thread = threading.local()


@contextmanager
def lent(count: int) -> Iterator[None]:
    _thread.cores = count
    try:
        yield
    finally:
        _thread.cores = 1


def at_hand() -> int:
    return getattr(_thread, "cores", 1)


def in_parts(work: Callable[[int, int], None], parts: int) -> None:
    """Call `work(part, parts)` for each part at once."""
    if parts <= 1:
        work(0, 1)
        return
    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(work, range(parts), [parts] * parts))
