"""Starts Ray or joins a cluster, and keeps one actor for each of its cores."""

import logging
import math
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from fedlab.config.schema import Config
from fedlab.core.payload import Tensors
from fedlab.core.workers import available_cores
from fedlab.engines.ray_worker import Errand, Worker
from fedlab.nodes.app_folder import write_files
from fedlab.support.errors import InputError, RunError, describe
from fedlab.support.units import counted
from fedlab.wire import ray_guard
from fedlab.wire.packing import pack

log = logging.getLogger(__name__)


def gpu_share(gpus: int, actors: int) -> float:
    """An actor's share must fit on one GPU, so each GPU is cut into a whole number of them."""
    return 1 / math.ceil(actors / gpus) if gpus else 0.0


@dataclass(eq=False)
class _Actor:
    handle: Any
    shared: Tensors | None = None  # the broadcast that it holds
    crossed: int = 0  # bytes, both ways


class Cluster:
    def __init__(self, config: Config, check: Callable[[bytes], None]) -> None:
        """`check` raises if what a worker has loaded is not this run."""
        self._config, self._check, self._running = config, check, ExitStack()
        self._actors: list[_Actor] = []
        self._idle: SimpleQueue[_Actor] = SimpleQueue()
        self.size = 0

    @property
    def bytes_crossed(self) -> int:
        """Those of the errands and their results, since `prepare`."""
        return sum(actor.crossed for actor in self._actors)

    def start(self, files: dict[str, bytes], most: int) -> None:
        config, address = self._config, self._config.ray.address
        folder = self._running.enter_context(tempfile.TemporaryDirectory(prefix="fedlab-app-"))
        write_files(Path(folder), files)
        ray_guard.leave_home(loopback=address is None)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            import ray

            if ray.is_initialized():
                raise RunError("This process already uses Ray. Call ray.shutdown() first.")
            self._running.callback(ray.shutdown)
            cores = config.workers or available_cores()
            own = {"address": "local", "num_cpus": cores, "include_dashboard": False}
            ray.init(
                **({"address": address} if address else own),
                runtime_env={"working_dir": folder},  # takes the user's code to every machine
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        finally:
            ray_guard.return_home()
            if threading.current_thread() is threading.main_thread():  # Ray's own would abort
                signal.signal(signal.SIGTERM, on_sigterm or signal.SIG_DFL)
        resources = ray.cluster_resources()
        if not (cpus := int(resources.get("CPU", 0))):
            raise RunError(f"The Ray cluster at {address} has no CPU to run clients on.")
        nodes = sum(node["Alive"] for node in ray.nodes())
        log.info("Ray has %s on %s.", counted(cpus, "CPU"), counted(nodes, "node"))
        self.size = min(cpus, config.workers or cpus, most)
        gpus = gpu_share(int(resources.get("GPU", 0)) * (config.device != "cpu"), self.size)
        self._actor_class: Any = ray.remote(num_cpus=1, num_gpus=gpus)(Worker)
        self._running.callback(self._end_actors, [])

    def prepare(self) -> None:
        """Have all actors idle and loaded. One that still runs a late errand is replaced."""
        idle = [self._idle.get() for _ in range(self._idle.qsize())]
        self._end_actors(idle)
        new = [_Actor(self._actor_class.remote()) for _ in range(self.size - len(idle))]
        self._actors, self._idle = idle + new, SimpleQueue()
        for loaded in [actor.handle.load.remote() for actor in new]:
            self._check(_result(loaded, "cannot load the run"))
        for actor in self._actors:
            actor.shared, actor.crossed = None, 0
            self._idle.put(actor)

    def run(self, errand: Errand) -> bytes:
        """Have an idle actor run an errand. At most `size` threads may be here at a time."""
        idle, stacks = self._idle, []
        actor = idle.get()
        try:
            for stack in errand.stacks:
                is_held = are_the_same(stack.shared, actor.shared)
                stacks.append(stack._replace(shared=None) if is_held else stack)
                actor.shared = stack.shared
            content = pack(errand._replace(stacks=stacks))
            result = _result(actor.handle.run.remote(content), "failed")
            actor.crossed += len(content) + len(result)
            return result
        finally:
            idle.put(actor)

    def close(self) -> None:
        self._running.close()
        self._actors, self._idle, self.size = [], SimpleQueue(), 0

    def _end_actors(self, but: list[_Actor]) -> None:
        import ray

        for actor in set(self._actors) - set(but):
            ray.kill(actor.handle)


def are_the_same(first: Tensors | None, second: Tensors | None) -> bool:
    if first is None or second is None or first.keys() != second.keys():
        return False
    return all(value is second[name] for name, value in first.items())


def _result(promise: Any, failure: str) -> bytes:
    import ray

    try:
        return ray.get(promise)
    except ray.exceptions.RayTaskError as error:
        cause = str(error.cause) if isinstance(error.cause, InputError) else describe(error.cause)
        raise RunError(f"A Ray worker {failure}: {cause}") from None
    except ray.exceptions.RayError as error:
        log.debug("Ray said: %s", error)
        raise RunError(
            "A Ray worker died, perhaps for lack of memory. Try fedlab resume."
        ) from None


def require_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit() or "/" in host:
        raise InputError(f"ray.address={address} should be the head's HOST:PORT.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}.") from None
