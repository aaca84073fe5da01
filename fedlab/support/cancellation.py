"""Lets a worker thread give up on work whose result nobody waits for any more."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
_thread = threading.local()


class Cancelled(BaseException):
    """Not an Exception, so that handlers for a client's own errors let it pass."""


def watch(cancelled: threading.Event) -> None:
    _thread.cancelled = cancelled


def stop_if_cancelled() -> None:
    cancelled = getattr(_thread, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise Cancelled


def in_a_daemon(work: Callable[[], T], cancelled: threading.Event | None = None) -> Future[T]:
    """Start the work in a thread that does not keep the process alive."""
    future = Future[T]()

    def run() -> None:
        watch(cancelled or threading.Event())
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
