"""The way to a SuperLink, and its failures in plain words."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from fedlab.config.schema import Deploy
from fedlab.nodes.sites import OPERATOR, TOKEN_HEADER, Site
from fedlab.support.errors import InputError, describe
from fedlab.wire.private import Control


@contextmanager
def connect(options: Deploy) -> Iterator[Control]:
    """Raises InputError unless the SuperLink answers."""
    if (options.federation is None) == (options.connection is None):
        raise InputError(
            "engine=deploy needs one of deploy.federation (a folder from fedlab federation init) "
            "and deploy.connection (a name in Flower's config.toml)."
        )
    if options.federation is not None:
        site = operator_of(options.federation)
        control, where = control_of(site, site.address), f"at {site.address}"
    else:
        where = f"named {options.connection}"
        try:
            control = Control.named(str(options.connection))
        except Exception as error:  # Flower's command line raises many kinds
            raise InputError(f"Cannot use the connection {where}: {error}") from None
    with closing(control):
        try:
            control.nodes()
        except httpx.HTTPError as error:
            raise InputError(f"Cannot reach the SuperLink {where}: {explain(error)}") from None
        yield control


def operator_of(federation: str) -> Site:
    folder = Path(federation)
    return Site.read(folder / OPERATOR if (folder / OPERATOR).is_dir() else folder)


def control_of(site: Site, address: str, more: Mapping[str, str] = {}) -> Control:
    headers = {TOKEN_HEADER: site.token(), **more}
    return Control.at(address, site.file("ca.crt").read_bytes(), headers)


def explain(error: Exception) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return f"it answered {error.response.status_code}: {error.response.text[:300]}"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return f"its certificate is not this federation's, or not for this address ({error})."
    return f"{describe(error)}. Is it running?"
