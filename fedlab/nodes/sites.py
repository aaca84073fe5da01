"""One machine's part of a federation: a folder with site.json and that machine's keys."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fedlab.support import stored_json
from fedlab.support.errors import InputError

SERVER, OPERATOR, NODES = "server", "operator", "nodes"
TOKEN_HEADER, GATE_HEADER = "x-fedlab-operator", "x-fedlab-gate"
INNER_SECRET = "inner.key"  # made anew at each start, for the ports on loopback
_FILE = "site.json"


@dataclass(frozen=True)
class Site:
    folder: Path
    role: str  # "server", "node" or "operator"
    host: str
    port: int
    listen: str | None = None  # the server's interface
    name: str | None = None  # the rest is a node's
    client: int | None = None  # for runs of release 0.1.0; a newer run brings its own numbers
    clients: int | None = None
    data: str | None = None
    device: str | None = None
    test_file: str | None = None
    encoding: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "Site":
        if not (folder / _FILE).exists():
            raise InputError(
                f"{folder} is no part of a federation: it has no {_FILE}. Make one with fedlab "
                "federation init."
            )
        return stored_json.read(folder / _FILE, partial(cls, folder.absolute()))

    def write(self) -> None:
        stored = {k: v for k, v in asdict(self).items() if k != "folder" and v is not None}
        stored_json.write(self.folder / _FILE, stored)

    @property
    def label(self) -> str:
        return f"node {self.name}" if self.name else self.role

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def inner_address(self) -> str:
        """The SuperLink's own address, which only its own machine can reach."""
        return f"127.0.0.1:{self.port + 1}"

    @property
    def scratch(self) -> Path:
        return self.folder / "state" / ".scratch"

    def path(self, given: str | None) -> str | None:
        """Return a path from site.json as an absolute one."""
        return str(self.folder / Path(given).expanduser()) if given else None

    def node_config(self) -> dict[str, Any]:
        settings = {
            "partition-id": self.client or 0,
            "num-partitions": self.clients or 1,
            "name": self.name,
            "site-dir": str(self.folder),
            "state-dir": str(self.folder / "state"),
            "data-path": self.path(self.data),
            "test-file": self.path(self.test_file),
            "encoding": self.encoding,
            "policy": str(self.folder / "policy.yaml"),
            "device": self.device,
        }
        return {key: value for key, value in settings.items() if value is not None}

    def file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise InputError(
                f"{self.folder} has no {name}, which a {self.role} of this kind needs."
            )
        return self.folder / name

    def token(self) -> str:
        if self.role == "node":
            raise InputError(f"{self.folder} is a node's folder. Runs need the operator's.")
        return self.file("operator.token").read_text().strip()


def sites_in(folder: Path) -> list[Site]:
    """The machines that a folder stands for: one, or a whole federation with its server first."""
    if not (folder / SERVER / _FILE).exists():
        sites = [Site.read(folder)]
    else:
        sites = [
            Site.read(f.parent)
            for f in (folder / SERVER / _FILE, *sorted(folder.glob(f"{NODES}/*/{_FILE}")))
        ]
    if sites[0].role == OPERATOR:
        raise InputError(
            f"{folder} is the operator's folder, for deploy.federation. It runs nothing."
        )
    return sites
