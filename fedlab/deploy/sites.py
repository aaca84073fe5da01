"""One machine's part of a federation: a folder with site.json and that machine's keys."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from fedlab import atomic
from fedlab.errors import InputError

FORMAT = 1
SERVER, OPERATOR, NODES = "server", "operator", "nodes"
TOKEN_HEADER = "x-fedlab-operator"
_FILE = "site.json"


@dataclass(frozen=True)
class Site:
    folder: Path
    role: str  # "server", "node" or "operator"
    host: str
    port: int
    listen: str | None = None  # the server's interface
    name: str | None = None  # the rest is a node's
    client: int | None = None
    clients: int | None = None
    data: str | None = None
    device: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "Site":
        try:
            stored = json.loads((folder / _FILE).read_bytes())
            if stored.pop("format") <= FORMAT:
                return cls(folder.absolute(), **stored)
        except FileNotFoundError:
            raise InputError(
                f"{folder} is no part of a federation: it has no {_FILE}. Make one with fedlab "
                "federation init."
            ) from None
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"Cannot read {folder / _FILE}: {error}.") from None
        raise InputError(f"{folder} was written by a newer fedlab. Upgrade to use it.")

    def write(self) -> None:
        stored = {k: v for k, v in asdict(self).items() if k != "folder" and v is not None}
        atomic.write(self.folder / _FILE, json.dumps({"format": FORMAT} | stored, indent=1) + "\n")

    @property
    def label(self) -> str:
        return f"node {self.name}" if self.name else self.role

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def inner_address(self) -> str:
        """Of the SuperLink itself, which only its own machine can reach."""
        return f"127.0.0.1:{self.port + 1}"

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
