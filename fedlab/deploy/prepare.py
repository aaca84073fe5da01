"""Writes a federation: a folder for each machine, and the commands to run there."""

import ipaddress
import os
import re
import secrets
import shlex
from pathlib import Path

from fedlab.deploy import credentials
from fedlab.nodes.policy import POLICY, TEMPLATE
from fedlab.nodes.sites import NODES, OPERATOR, SERVER, Site
from fedlab.support import stored_json
from fedlab.support.errors import InputError
from fedlab.wire.node_names import in_order

INVITATION = "federation invitation"
_MOST_NODES = 1000


def prepare(folder: Path, nodes: str, host: str, port: int, data: str | None) -> str:
    """`nodes` is a number, or names with commas between. Returns the instructions."""
    names, listen = _names(nodes), _interface(host)
    if not 1 <= port < 65535:
        raise InputError(f"--port {port} should be from 1 to 65534; the next one is used too.")
    if data is not None and "{name}" not in data and len(names) > 1 and _is_loopback(listen):
        raise InputError("--data needs {name} in it, or every node would read the same file.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and keys are never overwritten.")
    authority, certificate, key = credentials.certificates(host)
    token = secrets.token_urlsafe(32).encode() + b"\n"

    server = Site(folder / SERVER, SERVER, host, port, listen)
    files = {"ca.crt": authority, "operator.token": token}
    _create(server, files | {"server.crt": certificate, "server.key": key})
    _create(Site(folder / OPERATOR, OPERATOR, host, port), files)
    (server.folder / "keys").mkdir()
    for client, name in enumerate(names):
        path = data and data.replace("{name}", name)
        if path and _is_loopback(listen):  # otherwise it is a path of another machine
            path = str(Path(path).expanduser().absolute())
        node = Site(folder / NODES / name, "node", host, port, None, name, client, len(names), path)
        (server.folder / "keys" / f"{name}.pub").write_bytes(create_node(node, authority))
    invitation = {"host": host, "port": port, "authority": authority.decode()}
    stored_json.write(folder / "invitation.json", invitation, INVITATION)
    (folder / ".gitignore").write_text("*\n")
    text = _instructions(folder, server, names, data)
    (folder / "README.txt").write_text(text, encoding="utf-8")
    return text


def create_node(site: Site, authority: bytes) -> bytes:
    """Write a node's folder, and return its public key."""
    private, public = credentials.node_keys()
    _create(site, {"ca.crt": authority, "node.key": private, POLICY: TEMPLATE.encode()})
    return public


def require_node_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(f"The node name {name!r} should be letters, digits, '_', '.' or '-'.")


def _names(nodes: str) -> list[str]:
    if nodes.isdecimal():
        if int(nodes) > _MOST_NODES:
            raise InputError(f"--nodes should be from 0 to {_MOST_NODES}.")
        return [str(client) for client in range(int(nodes))]
    names = [name.strip() for name in nodes.split(",")]
    for name in names:
        require_node_name(name)
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(f"--nodes {nodes} names a node twice.")
    return in_order(names)


def _interface(host: str) -> str:
    """Loopback for a federation on one machine. A public name may well be a router's."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?", host):
            raise InputError(f"--host {host} should be a host name or IP address, alone.") from None
        return "127.0.0.1" if host == "localhost" else "0.0.0.0"
    if address.is_unspecified:
        raise InputError("--host should be the address at which the nodes reach the server.")
    return host if address.is_loopback else "::" if address.version == 6 else "0.0.0.0"


def _is_loopback(interface: str) -> bool:
    return ipaddress.ip_address(interface).is_loopback


def _create(site: Site, files: dict[str, bytes]) -> None:
    site.folder.parent.mkdir(parents=True, exist_ok=True)
    site.folder.mkdir(exist_ok=True)
    site.folder.chmod(0o700)
    site.write()
    for name, content in files.items():
        mode = 0o644 if name.endswith(".crt") else 0o600
        with os.fdopen(os.open(site.folder / name, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.write(content)


def _instructions(folder: Path, server: Site, names: list[str], data: str | None) -> str:
    here, own = shlex.quote(str(folder)), " data=file" * (data is not None)
    inviting = (
        f"\nFor a site to join with a key of its own, send it {folder / 'invitation.json'}, which "
        "is no secret. There:\n  fedlab federation join NAME invitation.json\n"
    )
    if _is_loopback(str(server.listen)) and names:
        return (
            f"A federation of {len(names)} nodes on this machine:\n\n"
            f"  fedlab federation up {here}\n"
            f"  fedlab run engine=deploy deploy.federation={here}{own} rounds=3\n"
            f"  fedlab federation down {here}\n"
        )
    flag = "" if data else " --data /path/to/its/data.npz"
    steps = [
        (
            f"the server, {server.host}, with port {server.port} open",
            SERVER,
            f"federation up {SERVER}",
        ),
        *((f"the node {n}", f"{NODES}/{n}", f"federation up {n}{flag}") for n in names),
        ("your own machine", OPERATOR, f"run engine=deploy deploy.federation={OPERATOR} data=file"),
    ]
    return (
        "Move each folder to its machine, and keep no copy: it holds that machine's secret.\n"
        + "".join(
            f"\n{folder / part} goes to {machine}. There:\n  fedlab {command}\n"
            for machine, part, command in steps
        )
        + inviting
    )
