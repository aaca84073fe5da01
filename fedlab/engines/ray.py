"""Flower's simulation engine on Ray, beside a round loop that stays in the caller's thread."""

import gc
import logging
import math
import re
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedlab.core.payload import Replies
from fedlab.core.workers import available_cores
from fedlab.data.federated import FederatedData
from fedlab.engines.messages import MessageEngine
from fedlab.method.client import Client
from fedlab.nodes.app_folder import app_files, write_files
from fedlab.nodes.apps import node_app
from fedlab.support import extras
from fedlab.support.errors import InputError, RunError, describe
from fedlab.wire import private, ray_guard
from fedlab.wire.exchange import Request, RoundStats

log = logging.getLogger(__name__)
_WORKER_DIED = r"ray\.exceptions\.\w*(Actor|OutOfMemory|Crashed|Died)"
_POLL_SECONDS = 0.02
_MOST_NODES = 100  # Flower's dispatcher slows down with the square of their number


def gpu_share(gpus: int, actors: int) -> float:
    """An actor's share must fit on one GPU, so each GPU is cut into a whole number of them."""
    return 1 / math.ceil(actors / gpus) if gpus else 0.0


class RayEngine(MessageEngine):
    def __init__(self, client: Client, data: FederatedData) -> None:
        super().__init__(client, data)
        extras.require("ray")
        if address := self.setup.config.ray.address:
            _require_reachable(address)
        self._files = app_files(self.setup.config)
        self._running: ExitStack | None = None
        self._simulation = Future[Any]()

    def exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        if self._running is None:
            self._running = ExitStack()
            self._start(self._running)
        return super().exchange(request)

    def deliver(self, messages: list[Message]) -> list[Message]:
        replies = self._send(messages, self.setup.config.round.deadline)
        # Flower would keep giving work to the dead actor, which fails faster than the others work.
        for reply in replies:
            if reply.has_error() and re.search(_WORKER_DIED, str(reply.error.reason)):
                raise RunError("A Ray worker died, perhaps for lack of memory. Try fedlab resume.")
        return replies

    def close(self) -> None:
        if self._running is not None:
            running, self._running = self._running, None
            running.close()

    def _start(self, stack: ExitStack) -> None:
        config, workers = self.setup.config, self.setup.config.workers or available_cores()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedlab-app-")))
        write_files(folder, self._files)
        ray_guard.leave_home(loopback=config.ray.address is None)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            import ray

            if ray.is_initialized():
                raise RunError("This process already uses Ray. Call ray.shutdown() first.")
            stack.callback(ray.shutdown)
            own = {"address": "local", "num_cpus": workers, "include_dashboard": False}
            ray.init(
                **({"address": config.ray.address} if config.ray.address else own),
                runtime_env={"working_dir": str(folder)},  # takes the user's code to every machine
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        finally:
            ray_guard.return_home()
            if threading.current_thread() is threading.main_thread():  # Ray's own would abort
                signal.signal(signal.SIGTERM, on_sigterm or signal.SIG_DFL)
        resources = ray.cluster_resources()
        actors = int(resources["CPU"])
        gpus = gpu_share(int(resources.get("GPU", 0)) * (config.device != "cpu"), actors)
        log.info("Ray has %d CPUs on %d nodes.", actors, sum(n["Alive"] for n in ray.nodes()))
        self._simulate(stack, gpus)
        # Loading torch and the data is no part of the first round's deadline.
        nodes = sorted(self.grid.get_node_ids())
        warm_up = [
            Message(_simulated(), nodes[n % len(nodes)], "query.warm") for n in range(actors)
        ]
        for reply in self._send(warm_up, None):
            if reply.has_error():
                raise RunError(f"A Ray worker cannot load the run: {reply.error.reason}")

    def _simulate(self, stack: ExitStack, gpus: float) -> None:
        server, grid, finished = ServerApp(), Future[Grid](), threading.Event()
        nodes = min(self.setup.cohort_size, _MOST_NODES)
        simulation = self._simulation = Future()

        @server.main()
        def lend_the_grid(given: Grid, context: Context) -> None:
            grid.set_result(given)
            finished.wait()

        def simulate() -> None:
            try:
                private.simulate(server, node_app(Path(), None), nodes, gpus)
                simulation.set_result(None)
            except BaseException as error:
                simulation.set_exception(error)

        thread = threading.Thread(target=simulate, daemon=True)
        stack.callback(_wait_for_the_end, thread)
        stack.callback(finished.set)
        thread.start()
        while not grid.done() or len(list(grid.result().get_node_ids())) < nodes:
            self._pause()
        self.grid = grid.result()

    def _send(self, messages: list[Message], deadline: float | None) -> list[Message]:
        waiting, replies = set(self.grid.push_messages(messages)), list[Message]()
        start = time.monotonic()
        while waiting and (deadline is None or time.monotonic() - start < deadline):
            self._pause()
            replies += self.grid.pull_messages(waiting)
            waiting -= {reply.metadata.reply_to_message_id for reply in replies}
        return replies

    def _pause(self) -> None:
        if self._simulation.done():
            error = self._simulation.exception()
            while error and error.__cause__:
                error = error.__cause__
            raise RunError(f"Flower's simulation stopped: {describe(error) if error else 'early'}.")
        time.sleep(_POLL_SECONDS)


def _wait_for_the_end(simulation: threading.Thread) -> None:
    """Flower waits without end for a client that hangs, and keeps its actors to itself."""
    import ray

    simulation.join(3)
    if simulation.is_alive():
        for actor in [each for each in gc.get_objects() if type(each) is ray.actor.ActorHandle]:
            with suppress(Exception):  # one of an earlier run
                ray.kill(actor)
        simulation.join(10)


def _simulated() -> RecordDict:
    return RecordDict({"config": ConfigRecord({"client": 0})})


def _require_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit() or "/" in host:
        raise InputError(f"ray.address={address} should be the head's HOST:PORT.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}.") from None
