"""Contains the use that a user's code makes of the process-wide random generators."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

lock = threading.RLock()


def is_held() -> bool:
    """Return whether this thread has the generators, so that no other may be waited for."""
    return lock._is_owned()  # type: ignore[attr-defined]


def _cuda_devices() -> list[int]:
    return list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's, NumPy's and Python's generators for this thread alone, then restores them."""
    with lock:
        devices = (torch.cuda.default_generators[device] for device in _cuda_devices())
        states = {each: each.get_state() for each in (torch.default_generator, *devices)}
        python_state, numpy_state = random.getstate(), np.random.get_state()
        for generator in states:
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            for generator, state in states.items():
                generator.set_state(state)
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def snapshot() -> tuple[object, ...]:
    """A value that changes whenever one of the generators is drawn from."""
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state(d) for d in _cuda_devices())]
    _, words, *position = np.random.get_state()
    torch_bytes = [state.numpy().tobytes() for state in states]
    return random.getstate(), np.asarray(words).tobytes(), position, torch_bytes
