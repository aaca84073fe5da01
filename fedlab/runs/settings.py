"""The settings on which a run's scores depend, as sweeps and comparisons tell runs apart."""

from collections.abc import Mapping
from typing import Any

from fedlab.config.overrides import flatten

_ONLY_HOW_IT_RUNS = (
    "out",
    "workers",
    "checkpoint.every",
    "eval.check_warm_start",
    "states.memory_mb",
    "report.samples",
    "report.alone",
    "ray.address",
    "deploy.wait",
)


def result_settings(config: Mapping[str, Any], sources: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings, with the user's files by name and checksum and not by path."""
    settings = {key: value for key, value in flatten(config) if key not in _ONLY_HOW_IT_RUNS}
    if "model.members" in settings:
        members = settings["model.members"]
        settings["model.members"] = [
            {
                k: v
                for k, v in m.items()
                if k != "factory" and (k not in ("weights", "output") or v is not None)
            }
            for m in members
        ]
    return settings | dict(sources)
