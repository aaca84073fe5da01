"""Containing a model's own use of the process-wide random generators."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_lock = threading.RLock()


def _cuda_devices() -> list[int]:
    return list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's, NumPy's and Python's generators for this thread alone, then restores them."""
    with _lock, torch.random.fork_rng(devices=_cuda_devices()):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        torch.default_generator.manual_seed(seed)
        for device in _cuda_devices():
            torch.cuda.default_generators[device].manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def snapshot() -> tuple[object, ...]:
    """A value that changes whenever one of the generators is drawn from."""
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state(d) for d in _cuda_devices())]
    _, words, *position = np.random.get_state()
    torch_bytes = [state.numpy().tobytes() for state in states]
    return random.getstate(), np.asarray(words).tobytes(), position, torch_bytes
