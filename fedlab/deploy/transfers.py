"""Both ends of a file's way through the gate. It goes in chunks, and a lost chunk is sent again."""

import re
import shutil
import ssl
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import httpx
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response

from fedlab.nodes.sites import TOKEN_HEADER, Site
from fedlab.support.errors import RunError
from fedlab.wire import private, spool
from fedlab.wire.spool import Manifest

PATH = "/v1/gate/files/{box}/{digest}"
CHUNK = 8 << 20
_MOST_UPLOADS = 8  # into one box, since a message may be sent several times
_ATTEMPTS, _PAUSE_SECONDS, _TIMEOUT_SECONDS = 20, 3.0, 60.0


async def serve_file(request: Request, folder: Path, is_operator: bool) -> Response:
    """The caller has checked who is asking. To know a box's name is the right to use it."""
    box, digest = request.path_params["box"], request.path_params["digest"]
    if (
        not re.fullmatch("[0-9a-f]{64} [0-9a-f]{64}", f"{box} {digest}")
        or not (folder / box).is_dir()
    ):
        return refusal_of("There is no such file.", 404)
    path, limit = folder / box / digest, folder / box / spool.LIMIT
    if request.method == "PUT" and limit.exists():
        return await _store(request, path, int(limit.read_text()))
    if request.method == "DELETE" and is_operator:
        shutil.rmtree(path.parent, ignore_errors=True)
        return Response()
    if request.method == "GET" and not limit.exists() and path.is_file():
        return FileResponse(path)
    return refusal_of("There is no such file.", 404)


async def _store(request: Request, path: Path, limit: int) -> Response:
    first, length = request.query_params.get("at", ""), request.headers.get("content-length", "")
    if not (first.isdecimal() and length.isdecimal()) or int(length) > CHUNK:
        return refusal_of("A chunk needs its place and its length.", 400)
    is_crowded = not path.exists() and len(list(path.parent.iterdir())) > _MOST_UPLOADS
    if int(first) + int(length) > limit or is_crowded:
        return refusal_of("The upload is larger than a reply of this run can be.", 413)

    def write(chunk: bytes) -> None:
        path.touch(0o600)
        with path.open("rb+") as file:
            file.seek(int(first))
            file.write(chunk)

    try:
        await run_in_threadpool(write, await request.body())
    except (OSError, ClientDisconnect) as error:
        return refusal_of(f"The server cannot store it: {getattr(error, 'strerror', '')}.", 507)
    return Response()


def refusal_of(reason: str, status: int) -> Response:
    """The connection closes, so that the rest of the body is never received."""
    return PlainTextResponse(reason, status, {"connection": "close"})


class GateClient:
    """A node's or the operator's way to the gate's own services."""

    def __init__(self, site: Site) -> None:
        self._headers: Callable[[], Mapping[str, str]] = (
            (lambda: private.signed_headers(site.file("node.key").read_bytes()))
            if site.role == "node"
            else (lambda: {TOKEN_HEADER: site.token()})
        )
        self._client = httpx.Client(
            base_url=f"https://{site.address}",
            verify=ssl.create_default_context(cafile=site.file("ca.crt")),
            timeout=_TIMEOUT_SECONDS,
        )

    def close(self) -> None:
        self._client.close()

    def ask(
        self,
        method: str,
        path: str,
        attempts: int = _ATTEMPTS,
        more: Mapping[str, str] = {},
        **options: Any,
    ) -> httpx.Response:
        while True:
            try:
                headers = {**self._headers(), **more}
                return self._client.request(
                    method, path, headers=headers, **options
                ).raise_for_status()
            except httpx.TransportError:
                if not (attempts := attempts - 1):
                    raise
                time.sleep(_PAUSE_SECONDS)

    def fetch(self, manifest: Manifest, target: Path) -> None:
        with target.open("wb") as file:
            for first in range(0, manifest.size, CHUNK):
                span = {"range": f"bytes={first}-{min(first + CHUNK, manifest.size) - 1}"}
                file.write(self.ask("GET", _path(manifest), more=span).content)
        if spool.described(target, manifest.box, manifest.names) != manifest:
            raise RunError("A file was damaged on its way from the server.")

    def upload(self, manifest: Manifest, source: Path) -> None:
        with source.open("rb") as file:
            for first in range(0, manifest.size, CHUNK):
                self.ask("PUT", _path(manifest), params={"at": first}, content=file.read(CHUNK))

    def discard(self, manifest: Manifest) -> None:
        self.ask("DELETE", _path(manifest), attempts=1)


def _path(manifest: Manifest) -> str:
    return PATH.format(box=manifest.box, digest=manifest.digest)
