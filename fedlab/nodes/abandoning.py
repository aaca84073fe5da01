"""Lets a real node drop work whose result nobody waits for any more.

A SuperNode takes one message at a time and never ends one itself, so an endless one would block
every later run.
"""

import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path
from typing import TypeVar

from flwr.app import Context, Message

from fedlab.core.disclosure import Refusal
from fedlab.nodes.sites import Site
from fedlab.support import cancellation
from fedlab.wire import private

T = TypeVar("T")
CHECK_SECONDS = 3.0


def while_wanted(work: Callable[[], T], message: Message, context: Context) -> T:
    """Do the work. In a SuperNode's process, give up once the message or its run has ended."""
    if Path(sys.argv[0]).stem != private.CLIENT_COMMAND:
        return work()
    end = time.monotonic() + (message.metadata.ttl or math.inf)
    return _unless(lambda: time.monotonic() > end or _run_has_ended(context), work)


def _unless(unwanted: Callable[[], bool], work: Callable[[], T]) -> T:
    """The work has a daemon thread, so that even a model that hangs ends with the process."""
    future = cancellation.in_a_daemon(work, cancelled := threading.Event())
    while not wait([future], CHECK_SECONDS).done:
        if unwanted():
            cancelled.set()
            raise Refusal("The work was dropped, because its round or its run had ended.")
    return future.result()


def _run_has_ended(context: Context) -> bool:
    """To ask takes the node's key, which is in the folder of a federation of ours."""
    if (folder := context.node_config.get("site-dir")) is None:
        return False
    site = Site.read(Path(str(folder)))
    authority, key = (site.file(name).read_bytes() for name in ("ca.crt", "node.key"))
    return private.run_has_ended(site.address, authority, key, context)
