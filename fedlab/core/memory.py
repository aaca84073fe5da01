"""Refuses sizes that cannot fit in this machine's memory."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fedlab.config.schema import Section
from fedlab.support import units
from fedlab.support.errors import InputError, describe, listing

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Torch and NumPy report some failed allocations as a plain RuntimeError or ValueError.
_TOO_LARGE = (
    *("can't allocate memory", "out of memory", "size calculation overflowed"),
    *("array is too big", "Maximum allowed", "integer multiplication overflow"),
)
_LARGE = 1000  # a smaller value is no likely cause


def memory_limit() -> float:
    """Return the bytes that this process may use, by the machine, its container and ulimit."""
    if sys.platform == "win32":  # which never promises memory that it lacks
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no container, or it has no limit
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def require_memory(needed: float, cause: str) -> None:
    """Raise InputError if `needed` bytes cannot fit. `cause` names the keys and their values.

    Linux grants memory that it does not have and later kills the process, so a size must be
    checked before it is used. `needed` should be a lower bound, so that no run is refused in vain.
    """
    if needed > (limit := memory_limit()):
        raise InputError(
            f"{cause} needs at least {units.size(needed)} of memory, and this machine has "
            f"{units.size(limit)}. Choose smaller sizes."
        )


@contextmanager
def explaining_failed_allocations(config: Section) -> Iterator[None]:
    """Turn a failed allocation into an InputError that names the config's largest sizes."""
    try:
        yield
    except Exception as error:
        if not _is_failed_allocation(error):
            raise
        sizes = listing((text for _, text in sorted(_large_sizes(config.as_dict()))[::-1]), 3)
        advice = f"The largest sizes are {sizes}." if sizes else "Use less data or a smaller model."
        raise InputError(
            f"This run does not fit in memory. {advice} ({describe(error)[:160]})"
        ) from None


def _is_failed_allocation(error: BaseException) -> bool:
    if isinstance(error, MemoryError):
        return True
    is_plain = isinstance(error, RuntimeError | ValueError) and not isinstance(error, InputError)
    return is_plain and any(words in str(error) for words in _TOO_LARGE)


def _large_sizes(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[int, str]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _large_sizes(value, f"{prefix}{name}.")
        numbers = [n for n in (value if isinstance(value, list) else [value]) if type(n) is int]
        if max(numbers, default=0) >= _LARGE and name not in ("seed", "memory_mb"):
            yield max(numbers), f"{prefix}{name}={value}"
