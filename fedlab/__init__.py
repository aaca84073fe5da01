"""Federated learning on Flower: write a method once, run it batched or through messages."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedlab.errors import InputError, RunError

if TYPE_CHECKING:
    from fedlab.api import Result, resume, run

__all__ = ["InputError", "Result", "RunError", "resume", "run"]
__version__ = "0.1.0"

# Flower reads these when it is imported.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")


def __getattr__(name: str) -> Any:
    # On first use, so that `import fedlab` loads neither torch nor Flower.
    if name in __all__:
        return getattr(import_module("fedlab.api"), name)
    raise AttributeError(f"module 'fedlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
