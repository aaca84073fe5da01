import gc
import sys
import time

import torch

from fedlab.core.workers import Workers
from fedlab.wire.codec import pack, unpack


def test_threads_read_messages_while_the_collector_switches_between_them():
    record = pack({"weight": torch.arange(6.0).reshape(2, 3)})

    def read(depth):
        time.sleep(2e-4)
        return read(depth - 1) if depth else unpack(record, "cpu")["weight"].sum().item()

    def let_another_thread_run(*_):
        if sys._getframe(1).f_code.co_name == "parse":
            time.sleep(1e-3)

    workers, thresholds = Workers(4), gc.get_threshold()
    gc.callbacks.append(let_another_thread_run)
    gc.set_threshold(3, 10**6, 10**6)
    try:
        sums = list(workers.run([lambda n=n: read(n % 7) for n in range(20)]))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(let_another_thread_run)
        workers.close()
    assert sums == [15] * 20
