"""Contains the use that a user's code makes of the process-wide random generators."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

lock = threading.RLock()
_are_spare = False


def give_up() -> None:
    """Declare that this process draws only inside `seeded`, which then has nothing to restore."""
    global _are_spare
    _are_spare = True


def is_held() -> bool:
    """Return whether this thread has the generators, so that no other may be waited for."""
    return lock._is_owned()  # type: ignore[attr-defined]


def _cuda_devices() -> list[int]:
    return list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's, NumPy's and Python's generators for this thread alone, then restores them."""
    restores = is_held() or not _are_spare
    with lock:
        devices = (torch.cuda.default_generators[device] for device in _cuda_devices())
        generators = (torch.default_generator, *devices)
        with _restoring(generators) if restores else nullcontext():
            for generator in generators:
                generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield


@contextmanager
def _restoring(generators: tuple[torch.Generator, ...]) -> Iterator[None]:
    states = [each.get_state() for each in generators]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        for generator, state in zip(generators, states):
            generator.set_state(state)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def snapshot() -> tuple[object, ...]:
    """A value that changes whenever one of the generators is drawn from."""
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state(d) for d in _cuda_devices())]
    _, words, *position = np.random.get_state()
    torch_bytes = [state.numpy().tobytes() for state in states]
    return random.getstate(), np.asarray(words).tobytes(), position, torch_bytes
