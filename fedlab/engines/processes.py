"""Forked processes for a user's own training loop, which threads could only run in turns."""

import atexit
import copyreg
import gc
import io
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch

from fedlab.config.schema import Config
from fedlab.core import global_rng
from fedlab.data.federated import FederatedData
from fedlab.data.lazy import LazyShards
from fedlab.support.user_code import is_given

_SHARED_BYTES = 1 << 28  # for each process; only the pages that are used take memory


def may_fork(config: Config, data: FederatedData) -> bool:
    """A function of the calling program may record things in its variables, which a fork would
    lose, so it forks only if `workers` asks. A Dataset may hold an open file, which forks would
    share.
    """
    update, train = config.train.update, data.splits["train"]
    is_wanted = update is not None and (config.workers is not None or not is_given(update))
    reads_a_dataset = isinstance(train, LazyShards) and train.reader.is_exclusive
    is_safe = sys.platform == "linux" and not (reads_a_dataset or torch.cuda.is_available())
    return is_wanted and is_safe and not multiprocessing.current_process().daemon


class Processes:
    """Each is a copy of this process as it is now. They exchange pickles with it alone."""

    def __init__(self, work: Callable[..., Any], count: int) -> None:
        context, self._processes = multiprocessing.get_context("fork"), []
        self._idle: SimpleQueue[_Channel] = SimpleQueue()
        # Not as daemons, which could start no DataLoader's workers. So they must be ended.
        atexit.register(self.close)
        for _ in range(count):
            (ours, theirs), memory = context.Pipe(), mmap.mmap(-1, _SHARED_BYTES)
            process = context.Process(target=_serve, args=(work, _Channel(theirs, memory)))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # about libraries' idle threads
                process.start()
            theirs.close()
            self._processes.append(process)
            self._idle.put(_Channel(ours, memory))

    def attempt(self, *arguments: Any) -> Any:
        """Return the result, or None after any failure, which the caller then meets by itself."""
        channel = self._idle.get()
        try:
            channel.send(arguments)
            return channel.receive()
        except (OSError, EOFError):  # the process has ended
            return None
        finally:
            self._idle.put(channel)

    def close(self) -> None:
        atexit.unregister(self.close)
        for process in self._processes:
            process.kill()
            process.join()


@dataclass(frozen=True)
class _Channel:
    """Tensors go through shared memory while it has room, which is many times quicker."""

    pipe: Connection
    memory: mmap.mmap

    def send(self, value: Any) -> None:
        sizes = list[int]()

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            start, raw = sum(sizes), buffer.raw()
            if start + raw.nbytes > len(self.memory):
                return True
            self.memory[start : start + raw.nbytes] = raw
            sizes.append(raw.nbytes)
            return False

        pickler = pickle.Pickler(content := io.BytesIO(), 5, buffer_callback=is_in_band)
        as_array = {torch.Tensor: lambda tensor: (torch.from_numpy, (tensor.detach().numpy(),))}
        pickler.dispatch_table = copyreg.dispatch_table | as_array
        pickler.dump(value)
        self.pipe.send((sizes, content.getvalue()))

    def receive(self) -> Any:
        sizes, content = self.pipe.recv()
        ends = pairwise(accumulate(sizes, initial=0))
        shared = np.frombuffer(self.memory, np.uint8)
        return pickle.loads(content, buffers=[shared[start:end].copy() for start, end in ends])


def _serve(work: Callable[..., Any], channel: _Channel) -> None:
    def end_with_the_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    torch.set_num_threads(1)
    global_rng.give_up()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent finishes its round first
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    gc.freeze()  # or a collection would copy every page that holds one of the parent's objects
    while True:
        arguments, result = channel.receive(), None
        with suppress(Exception):
            result = work(*arguments)
        sys.stdout.flush()
        channel.send(result)
