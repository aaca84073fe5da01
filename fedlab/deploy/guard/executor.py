"""Starts a process for each of a node's messages, in place of Flower's SuperExec.

Flower's would run whatever app a server sends. This one takes only a ClientApp's tasks, and has
`answering` answer them. On Linux each process is a fork of one that has imported torch already.
"""

import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from fedlab.nodes.sites import Site
from fedlab.wire import private

_PRELOADED = ("fedlab.deploy.guard.answering", "fedlab.nodes.node", "fedlab.method.strategy")
_BUSY_SECONDS, _BUSY_PAUSE, _IDLE_PAUSE = 10.0, 0.05, 0.25


def preload() -> None:
    if sys.platform == "linux":  # elsewhere, system libraries do not survive a fork
        for module in _PRELOADED:
            import_module(module)


@contextmanager
def executing(site: Site, address: str, secret: bytes, lock: int) -> Iterator[Callable[[], None]]:
    """Yields a function that starts a task or pauses. The caller must have no other thread."""
    forks, spawned, last_task = list[int](), list[subprocess.Popen[bytes]](), [0.0]

    def serve() -> None:
        forks[:] = [pid for pid in forks if not os.waitpid(pid, os.WNOHANG)[0]]
        spawned[:] = [each for each in spawned if each.poll() is None]
        if (token := tasks.acquire()) is None:
            is_busy = time.monotonic() - last_task[0] < _BUSY_SECONDS
            time.sleep(_BUSY_PAUSE if is_busy else _IDLE_PAUSE)
            return
        last_task[0] = time.monotonic()
        if sys.platform != "linux":
            command = [sys.executable, "-P", "-m", __name__, str(site.folder), address]
            spawned.append(subprocess.Popen(command, env=os.environ | {"FEDLAB_TASK": token}))
        elif pid := os.fork():
            forks.append(pid)
        else:
            os.close(lock)
            _run_task(site, address, token)

    with closing(private.Tasks(address, secret)) as tasks:
        try:
            yield serve
        finally:
            for pid in (*forks, *(each.pid for each in spawned)):
                os.kill(pid, signal.SIGKILL)  # a state is written whole or not at all
                os.waitpid(pid, 0)


def _run_task(site: Site, address: str, token: str) -> NoReturn:
    import numpy as np
    import torch

    from fedlab.deploy.guard.answering import answer

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        np.random.seed()  # or every fork would draw the same numbers
        torch.seed()
        os.chdir(site.folder)
        sys.argv = [private.CLIENT_COMMAND]
        private.run_task(address, token, partial(answer, site))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    _run_task(Site.read(Path(sys.argv[1])), sys.argv[2], os.environ.pop("FEDLAB_TASK"))
