"""Lets a worker thread give up on work whose result nobody waits for any more."""

import threading

_thread = threading.local()


class Cancelled(BaseException):
    """Not an Exception, so that handlers for a client's own errors let it pass."""


def watch(cancelled: threading.Event) -> None:
    _thread.cancelled = cancelled


def stop_if_cancelled() -> None:
    cancelled = getattr(_thread, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise Cancelled
