"""Turns the first Ctrl-C or SIGTERM into a request to stop after the current round."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # signals never come here
        yield requested
        return

    def request_stop(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()
        # Not through logging, whose lock the interrupted code may hold.
        os.write(2, b"\nStopping after this round. Press Ctrl-C again to stop at once.\n")

    before = {kind: signal.signal(kind, request_stop) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requested
    finally:
        for kind, handler in before.items():
            signal.signal(kind, signal.SIG_DFL if handler is None else handler)
