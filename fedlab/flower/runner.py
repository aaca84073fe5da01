"""Runs anyone's Flower app in this process, one node after another."""

import os
import random
import re
import sys
import threading
import time
import traceback
from bdb import BdbQuit
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from fedlab.core.workers import repeatable_arithmetic
from fedlab.support.cancellation import in_a_daemon
from fedlab.support.errors import InputError, RunError, describe, suggest
from fedlab.wire import private
from fedlab.wire.grid import InProcessGrid

_MOST_ASKINGS = 15  # Flower asks once a second
_NO_TIMEOUT = 3600  # seconds, which is what Flower's strategies ask for by default


class _ClosedGrid(InProcessGrid):
    """No further node can join, so an app that keeps asking for one would wait for ever."""

    _askings = 0

    def __init__(self, *given: Any, **options: Any) -> None:
        super().__init__(*given, **options)
        self._busy: dict[int, Future[Any]] = {}  # by node: the work that came too late

    def _outcomes(self, messages: list[Message], timeout: float | None) -> Iterator[Any]:
        """Nodes take turns, so a run repeats. Each has the whole timeout, as if they did not."""
        for message in messages:
            end, node = time.monotonic() + (timeout or 0), message.metadata.dst_node_id
            is_timed = timeout is not None and timeout < _NO_TIMEOUT
            if node in self._busy and not wait([self._busy[node]], timeout).done:
                yield None
            elif not is_timed:  # in the main thread, where a debugger works best
                yield self._deliver(message)
            else:
                work = self._busy[node] = in_a_daemon(partial(self._deliver, message))
                yield work.result() if wait([work], max(0, end - time.monotonic())).done else None

    def get_node_ids(self) -> list[int]:
        self._askings += threading.current_thread() is threading.main_thread()
        if self._askings > _MOST_ASKINGS:
            raise InputError(
                f"The app waits for more than {len(self.contexts)} nodes. Raise --nodes."
            )
        return super().get_node_ids()

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        self._askings = 0
        return super().pull_messages(message_ids)


def run_app(
    folder: Path,
    nodes: int,
    seed: int,
    run_config: Sequence[str] = (),
    node_config: Sequence[str] = (),
) -> None:
    """Seeds Python's, NumPy's and torch's global generators. `run_config` is as for `flwr run`."""
    if nodes < 1 or not 0 <= seed < 2**32:
        raise InputError("--nodes should be at least 1, and --seed from 0 to 2^32 - 1.")
    components, settings = _read_app(folder, run_config)
    node_configs = _node_configs(node_config, nodes)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    server = _load(folder, components["serverapp"], ServerApp)
    client, calls, errors = _load(folder, components["clientapp"], ClientApp), [0], list[str]()

    def watched(message: Message, context: Context) -> Message:
        calls[0] += 1
        try:
            reply = client(message, context)
            errors.extend([str(reply.error.reason)] if reply.has_error() else [])
            return reply
        except BdbQuit:
            raise KeyboardInterrupt from None
        except Exception as error:
            if describe(error) not in errors:
                traceback.print_exc()
            errors.append(describe(error))
            raise

    grid = _ClosedGrid(watched, nodes, run_config=settings)
    for context, own in zip(grid.contexts.values(), node_configs):
        context.node_config |= own
    try:
        # With one thread, no result depends on the machine's cores, and a busy core stalls nothing.
        threads = nullcontext() if "OMP_NUM_THREADS" in os.environ else repeatable_arithmetic()
        with threads, private.legacy_clients_in_order():
            server(
                grid, Context(grid.run.run_id, private.SERVER_NODE_ID, {}, RecordDict(), settings)
            )
    except BdbQuit:
        raise KeyboardInterrupt from None
    except (InputError, RunError):
        raise
    except Exception as error:
        traceback.print_exc()
        raise RunError(f"The ServerApp raised {describe(error)}") from error
    if errors and len(errors) == calls[0]:  # Flower's strategies skip such rounds in silence
        raise RunError(f"The ClientApp raised on every message: {errors[0]}")
    if errors:
        print(
            f"Warning: the ClientApp raised on {len(errors)} of {calls[0]} messages.",
            file=sys.stderr,
        )


def _read_app(folder: Path, run_config: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
    try:
        components, settings = private.read_app(folder)
        given = private.parse_run_config(list(run_config))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the Flower app {folder}: {error}") from None
    for key in given.keys() - settings.keys():
        raise InputError(
            f"{key} is not in the app's [tool.flwr.app.config].{suggest(key, settings)}"
        )
    return components, settings | given


def _node_configs(given: Sequence[str], nodes: int) -> list[dict[str, Any]]:
    """Each text is as for `flower-supernode --node-config`, after the number of a node or none."""
    configs = [dict[str, Any]() for _ in range(nodes)]
    for text in given:
        number, pairs = (
            found.groups() if (found := re.fullmatch(r"\s*(\d+):(.*)", text)) else (None, text)
        )
        if number and int(number) >= nodes:
            raise InputError(f"--node-config names the node {number}, and the last is {nodes - 1}.")
        try:
            values = private.parse_run_config([pairs.strip()])
        except ValueError:
            values = {}
        if not values:
            raise InputError(
                f"""Cannot read --node-config {text}. Write it as 'path="a.csv" size=3'."""
            )
        for node in [int(number)] if number else range(nodes):
            configs[node] |= {
                k: v.replace("{id}", str(node)) if isinstance(v, str) else v
                for k, v in values.items()
            }
    return configs


def _load(folder: Path, reference: str, kind: type[Any]) -> Any:
    try:
        app = private.load_app(reference, folder)
    except Exception as error:
        raise InputError(f"Loading {reference} raised {describe(error)}") from error
    if not isinstance(app, kind):
        raise InputError(f"{reference} is a {type(app).__name__}, not a {kind.__name__}.")
    return app
