"""The names of a server's nodes by Flower's ids, for those that have not told their own."""

from pathlib import Path

from fedlab.support import stored_json
from fedlab.wire import private


def write(names: dict[int, str]) -> None:
    stored_json.write(_file(), {"names": names})


def read() -> dict[int, str]:
    """Return nothing on a SuperLink that is not of our federations."""
    if not _file().exists():
        return {}
    return stored_json.read(_file(), lambda names: {int(id): name for id, name in names.items()})


def _file() -> Path:
    return private.flower_home() / "fedlab" / "node-names.json"
