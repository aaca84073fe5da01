"""Federated learning on Flower: write a method once, run it batched or through messages."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedlab.support.errors import InputError, RunError
from fedlab.support.versions import VERSION

if TYPE_CHECKING:
    from fedlab.api import Result, resume, run
    from fedlab.checking.auditing import Audit, audit
    from fedlab.checking.contracts import check
    from fedlab.jobs.federated.prediction import predict
    from fedlab.runs.result import Predictions
    from fedlab.sweeps.comparison import Comparison, compare
    from fedlab.sweeps.running import sweep

__all__ = [
    "Audit",
    "Comparison",
    "InputError",
    "Predictions",
    "Result",
    "RunError",
    "audit",
    "check",
    "compare",
    "predict",
    "resume",
    "run",
    "sweep",
]
_HOMES = {
    "api": ("Result", "resume", "run"),
    "checking.auditing": ("Audit", "audit"),
    "checking.contracts": ("check",),
    "jobs.federated.prediction": ("predict",),
    "runs.result": ("Predictions",),
    "sweeps.comparison": ("Comparison", "compare"),
    "sweeps.running": ("sweep",),
}
__version__ = VERSION

# Flower reads these when it is imported.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")


def __getattr__(name: str) -> Any:
    # On first use, so that `import fedlab` loads neither torch nor Flower.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"fedlab.{module}"), name)
    raise AttributeError(f"module 'fedlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
