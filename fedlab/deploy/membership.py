"""Sites join and leave a federation. A running server notices within a second or two."""

from pathlib import Path

from fedlab.deploy import admission, credentials
from fedlab.deploy.prepare import INVITATION, create_node, require_node_name
from fedlab.nodes.sites import NODES, SERVER, Site, sites_in
from fedlab.support import atomic, stored_json
from fedlab.support.errors import InputError, listing, suggest


def join(folder: Path, invitation: Path, name: str | None, data: str | None) -> str:
    """Make a node's folder, with a key that is never anywhere else."""
    require_node_name(name := name or folder.absolute().name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and keys are never overwritten.")
    host, port, authority = stored_json.read(
        invitation,
        lambda host, port, authority: (str(host), int(port), authority.encode()),
        INVITATION,
    )
    path = data and str(Path(data).expanduser().absolute())
    public = create_node(Site(folder, "node", host, port, name=name, data=path), authority)
    (file := folder / f"{name}.pub").write_bytes(public)
    return (
        f"Send {file}, which is no secret, to whoever runs the server {host}. They run:\n"
        f"  fedlab federation add server {file.name}\n"
        f"Then read {folder / 'policy.yaml'}, and start the node:\n"
        f"  fedlab federation up {folder}{' --data /path/to/its/data' * (not data)}"
    )


def add(folder: Path, given: str, data: str | None) -> str:
    """`given` is a file NAME.pub from `join`, or the name of a node to make here."""
    server, is_file = _server_of(folder), given.endswith(".pub")
    require_node_name(name := Path(given).stem if is_file else given)
    known = admission.registered_keys(server)
    if name.casefold() in map(str.casefold, known.values()):
        raise InputError(f"There is a node {name} already. To replace its key, remove it first.")
    if is_file:
        if data:
            raise InputError("--data is for a node that is made here. This one has its own.")
        try:
            key = credentials.as_registered(public := Path(given).read_bytes())
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", "it is no ECDSA public key in OpenSSH's format")
            raise InputError(f"Cannot read {given}: {cause}.") from None
        if key in known:
            raise InputError(f"{given} is the key of the node {known[key]}.")
        step = ""
    else:
        if server.folder == folder.absolute() or (own := folder / NODES / name).exists():
            raise InputError(
                f"A node is made here only in a whole federation's folder that has no {NODES}/"
                f"{name}. Otherwise its owner runs fedlab federation join, and you add {name}.pub."
            )
        path = data and str(Path(data).expanduser().absolute())
        node = Site(own, "node", server.host, server.port, name=name, data=path)
        public = create_node(node, server.file("ca.crt").read_bytes())
        step = f" Start it with: fedlab federation up {own}"
    atomic.write(server.folder / "keys" / f"{name}.pub", public)
    return f"The node {name} takes part in every run that begins from now on.{step}"


def remove(folder: Path, name: str) -> str:
    keys = _server_of(folder).folder / "keys"
    if name not in (names := sorted(file.stem for file in keys.glob("*.pub"))):
        raise InputError(
            f"There is no node {name}.{suggest(name, names)} The nodes are {listing(names, 30)}."
        )
    (keys / f"{name}.pub").unlink()
    return f"The node {name} is shut out. Its own folder stays as it is."


def _server_of(folder: Path) -> Site:
    if (site := sites_in(folder)[0]).role != SERVER:
        raise InputError(f"{folder} is a node's folder. Sites are added and removed on the server.")
    return site
