"""Whether a request comes from a registered node, as the gate decides it and a node asks it."""

import ssl
from collections.abc import Mapping

import httpx

from fedlab.deploy import credentials
from fedlab.nodes.sites import Site
from fedlab.support.errors import InputError
from fedlab.wire import private

PATH, STATUS = "/v1/gate/admission", "/v1/gate/status"
UNKNOWN_KEY = (
    "The server does not know this key. Whoever runs the server adds its public key with fedlab "
    "federation add."
)
_ASK_SECONDS = 10


def registered_keys(server: Site) -> dict[bytes, str]:
    """Return each node's name by its public key."""
    keys = {}
    for file in sorted((server.folder / "keys").glob("*.pub")):
        try:
            keys[credentials.as_registered(file.read_bytes())] = file.stem
        except ValueError:
            raise InputError(f"{file} is not a public key in OpenSSH's format.") from None
    return keys


def objection(headers: Mapping[str, str], keys: Mapping[bytes, str]) -> str | None:
    """Return why a request is not a node's, from its headers alone, or None if it is one."""
    if (signed := private.signer(headers, keys)) is None:
        return UNKNOWN_KEY
    key, ahead = signed
    if -private.CLOCK_BEHIND_SECONDS < ahead < private.CLOCK_AHEAD_SECONDS:
        return None
    return (
        f"The clock of the node {keys[key]} is {abs(ahead):.0f} seconds "
        f"{'ahead of' if ahead > 0 else 'behind'} the server's, and Flower allows "
        f"{private.CLOCK_AHEAD_SECONDS} ahead and {private.CLOCK_BEHIND_SECONDS} behind. Set both "
        "clocks, for example by NTP."
    )


def ask_the_gate(node: Site) -> str | None:
    """Return why this node cannot join, or None if it can or the server is away."""
    try:
        headers = private.signed_headers(node.file("node.key").read_bytes())
    except ValueError:
        return f"{node.file('node.key')} is not an ECDSA private key in OpenSSH's format."
    try:
        answer = httpx.post(
            f"https://{node.address}{PATH}",
            headers=headers,
            verify=ssl.create_default_context(cafile=node.file("ca.crt")),
            timeout=_ASK_SECONDS,
        )
    except httpx.TransportError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return f"The certificate of {node.address} is not this federation's ({error})."
        return None
    return answer.text if answer.status_code == httpx.codes.UNAUTHORIZED else None
