"""Lets one stack use the cores that a round has no other stacks for."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
_MOST = 1024  # helpers, which start only when all others are busy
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


def each(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `work(item)` for all items, which run at once."""
    if len(items) <= 1:
        return list(map(work, items))
    if not hasattr(_thread, "helpers"):  # they last, since each may hold a copy of a module
        _thread.helpers = ThreadPoolExecutor(_MOST, "helper", torch.set_num_threads, (1,))
    return list(_thread.helpers.map(work, items))
