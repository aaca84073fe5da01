"""Starts each message's ClientApp as a fork of a process that has imported torch already.

A SuperNode runs the command `flwr-clientapp` for every message, and its imports take seconds. We
put a stand-in of that name on the path, which only hands its arguments over. Every message still
gets a process of its own, and runs Flower's own entry point.
"""

import json
import os
import shlex
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path
from typing import NoReturn

from fedlab.wire import private

_COMMAND = private.CLIENT_COMMAND
_PRELOADED = ("fedlab.nodes.node", "fedlab.nodes.app_folder", "fedlab.method.strategy")
_HAND_OVER = (
    "import json, socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); "
    "s.sendall(json.dumps(sys.argv[2:]).encode())"
)


@contextmanager
def warm_starts(lock: int) -> Iterator[Callable[[float], None]]:
    """Yields a function that serves for some seconds. The caller must have no other thread."""
    entry = distribution("flwr").entry_points[_COMMAND].load()
    for module in _PRELOADED:
        import_module(module)
    children: list[int] = []
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := str(Path(folder, "socket")))
        listener.listen()
        stand_in = shlex.join([sys.executable, "-IS", "-c", _HAND_OVER, address])
        Path(folder, _COMMAND).write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
        Path(folder, _COMMAND).chmod(0o700)  # where that cannot run, Flower's own is found next
        os.environ["PATH"] = folder + os.pathsep + os.environ["PATH"]

        def serve(seconds: float) -> None:
            children[:] = [pid for pid in children if not os.waitpid(pid, os.WNOHANG)[0]]
            listener.settimeout(seconds)
            with suppress(TimeoutError, ValueError):
                with listener.accept()[0] as caller, caller.makefile("rb") as received:
                    arguments = json.load(received)
                if not (pid := os.fork()):
                    listener.close()
                    os.close(lock)
                    _become(entry, arguments)
                children.append(pid)

        try:
            yield serve
        finally:
            for pid in children:
                os.kill(pid, signal.SIGKILL)  # a state is written whole or not at all


def _become(entry: Callable[[], None], arguments: list[str]) -> NoReturn:
    import numpy as np
    import torch

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        np.random.seed()  # or every message of another app would draw the same numbers
        torch.seed()
        # Flower takes an app for installed if its folder exists, even one cut short by a full disk.
        shutil.rmtree(private.installed_apps(), ignore_errors=True)
        sys.argv = [_COMMAND, *arguments]
        entry()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)
