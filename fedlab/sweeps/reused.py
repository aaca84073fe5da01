"""reused.json: the runs of release 0.1.0 that a sweep has found to be still right."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedlab.support import stored_json

_NAME = "reused.json"


@dataclass(frozen=True)
class Reused:
    """An old run, described as today's run of the same setting would be."""

    planned: str  # the name of the folder that it stands in for
    settings: dict[str, Any]
    provenance: dict[str, Any]
    same_split: bool  # as today's run would have
    test_set: str  # empty if the split is another


def read_reused(parent: Path) -> dict[str, Reused]:
    """Return them by the names of their folders."""
    if not (parent / _NAME).exists():
        return {}
    return stored_json.read(parent / _NAME, lambda runs: {n: Reused(**r) for n, r in runs.items()})


def write_reused(parent: Path, runs: dict[str, Reused]) -> None:
    if runs != read_reused(parent):
        stored_json.write(parent / _NAME, {"runs": {name: asdict(r) for name, r in runs.items()}})
