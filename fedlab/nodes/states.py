"""A client's states on its node, each under the ticket of the message that made it.

Every message names the tickets of the client's last accepted replies, and work starts from the
newest. A state whose reply was refused, late or lost is never named, so it never counts.
"""

import re
from pathlib import Path

from flwr.app import Context

from fedlab.core.disclosure import Refusal
from fedlab.core.payload import Tensors
from fedlab.core.tensor_files import read_checked, write_checked
from fedlab.nodes.config import NodeConfig
from fedlab.support import atomic
from fedlab.wire import codec

_PREFIX = "fedlab.state."


class ContextStates:
    """Keeps states in Flower's context, so they are gone when the node restarts."""

    def __init__(self, context: Context) -> None:
        self._records = context.state

    def holds(self, ticket: int) -> bool:
        return f"{_PREFIX}{ticket}" in self._records

    def read(self, ticket: int, device: str) -> Tensors:
        if not self.holds(ticket):
            raise Refusal("This node lost its state. With a state-dir it survives a restart.")
        return codec.read_tensors(self._records, f"{_PREFIX}{ticket}", device)

    def write(self, ticket: int, state: Tensors) -> None:
        self._records[f"{_PREFIX}{ticket}"] = codec.pack(state)

    def keep_only(self, tickets: list[int]) -> None:
        kept = {f"{_PREFIX}{ticket}" for ticket in tickets}
        for key in [key for key in self._records if key.startswith(_PREFIX) and key not in kept]:
            del self._records[key]


class DiskStates:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def holds(self, ticket: int) -> bool:
        return self._path(ticket).exists()

    def read(self, ticket: int, device: str) -> Tensors:
        if (found := read_checked(self._path(ticket))) is None:
            raise Refusal(f"The state {self._path(ticket)} is missing or damaged. Restore it.")
        return {name: value.to(device) for name, value in found[0].items()}

    def write(self, ticket: int, state: Tensors) -> None:
        write_checked(self._path(ticket), state, {"ticket": ticket})

    def keep_only(self, tickets: list[int]) -> None:
        atomic.remove_leftovers(self.folder)
        for path in set(self.folder.glob("state-*.safetensors")) - set(map(self._path, tickets)):
            path.unlink(missing_ok=True)

    def _path(self, ticket: int) -> Path:
        return self.folder / f"state-{ticket:016x}.safetensors"


def states_of(context: Context, run: str | None) -> ContextStates | DiskStates:
    """On disk in a deployed run, which has a name, and wherever the node has a `state-dir`."""
    if run is None and "state-dir" not in context.node_config:
        return ContextStates(context)
    node = NodeConfig.read(context.node_config)
    name = require_run_name(run or f"flower-{context.run_id}")
    return DiskStates(node.state_folder / name / f"client-{node.partition_id}")


def require_run_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name):
        raise Refusal(f"{name!r} is not the name of a run.")
    return name
