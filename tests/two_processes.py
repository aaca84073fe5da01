"""Runs a function as `torchrun --nproc-per-node 2` would, on loopback."""

import multiprocessing
import os
import pickle
import tempfile
import traceback
from pathlib import Path

import pytest

# One pytest worker takes them all, so that the libraries are imported for them only once.
TWO_PROCESSES = pytest.mark.xdist_group("two processes")
_PRELOADED = ["centralized.training.trl_job", "peft", "tests.helpers"]


def in_two_processes(function, *arguments):
    """The results of both. `function` stands at the top of its module."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with tempfile.TemporaryDirectory() as folder:
        results, store = context.Queue(), Path(folder, "store")
        processes = [
            context.Process(target=_run, args=(rank, store, results, function, arguments))
            for rank in range(2)
        ]
        found = {}
        try:
            for process in processes:
                process.start()
            while len(found) < 2:
                rank, result, failure = results.get(timeout=240)
                assert not failure, f"process {rank}:\n{failure}"
                found[rank] = pickle.loads(result)  # by value: the queue would share tensors
        finally:
            for process in processes:
                process.kill()
                process.join()
    return [found[0], found[1]]


def _run(rank, store, results, function, arguments):
    import torch

    place = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
    os.environ.update(place, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    torch.set_num_threads(1)
    try:
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        results.put((rank, pickle.dumps(function(*arguments)), None))
    except BaseException:
        results.put((rank, None, traceback.format_exc()))
