"""The server's open port. It lets nodes through to the SuperLink, and only the operator further.

A SuperLink takes commands from anyone who reaches the port that its nodes use: to register a key,
or to run code on every node. It also reads a whole body before it looks at the sender's key. So
ours listens on loopback and takes a secret that only this gate has, which reads no stranger's body.
"""

import asyncio
import logging
import re
import secrets
import ssl
import time
from collections.abc import Mapping

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from fedlab.deploy import admission, transfers
from fedlab.deploy.held_runs import held_runs
from fedlab.nodes.sites import GATE_HEADER, TOKEN_HEADER, Site
from fedlab.wire import node_names, private
from fedlab.wire.spool import spool_folder

log = logging.getLogger(__name__)
_OWN_HEADERS = (
    "host",
    "connection",
    "transfer-encoding",
    "date",
    "server",
    TOKEN_HEADER,
    GATE_HEADER,
)
_HOLD_SECONDS, _ASK_EVERY_SECONDS = 6.0, 0.1
_NEEDS_TOKEN = "This needs the federation's operator token."


def gate(superlink: httpx.AsyncClient, token: str, keys: Mapping[bytes, str]) -> Starlette:
    """`keys` are the nodes' public keys, with their names."""
    busy_until: dict[str, float] = {}  # by the key of a node whose reply was taken
    logged: set[str] = set()

    def refuse_strangers(request: Request) -> Response | None:
        if (reason := admission.objection(request.headers, keys)) is None:
            return None
        if reason != admission.UNKNOWN_KEY and reason not in logged:
            logged.add(reason)
            log.warning("%s", reason)
        return transfers.refusal_of(reason, 401)

    async def admit(request: Request) -> Response:
        return refuse_strangers(request) or Response()

    def has_token(request: Request) -> bool:
        return secrets.compare_digest(
            request.headers.get(TOKEN_HEADER, "").encode(), token.encode()
        )

    async def transfer(request: Request) -> Response:
        refusal = None if has_token(request) else refuse_strangers(request)
        return refusal or await transfers.serve_file(request, spool_folder(), has_token(request))

    async def tell_status(request: Request) -> Response:
        if not has_token(request):
            return transfers.refusal_of(_NEEDS_TOKEN, 403)
        nodes = {key.decode(): name for key, name in keys.items()}
        return JSONResponse({"nodes": nodes, "runs": held_runs(), "waiting": node_names.waiting()})

    async def forward(request: Request) -> Response:
        api, call = request.path_params["api"], request.path_params["call"]
        is_operator = api == "control" and has_token(request)
        if not (api == "fleet" or is_operator) or not re.fullmatch(r"[a-z-]+", call):
            return transfers.refusal_of(_NEEDS_TOKEN, 403)
        if not is_operator and (refusal := refuse_strangers(request)):
            return refusal
        node, path = request.headers.get(private.NODE_KEY_HEADER, ""), f"/v1/{api}/{call}"
        held_until = busy_until.get(node, 0) if path == private.NODE_PULLS else 0
        body = await request.body() if held_until else request.stream()
        onward = superlink.build_request(
            "POST", path, headers=_passed(request.headers), content=body
        )
        try:
            answer = await superlink.send(onward, stream=True)
            # A node that finds no message sleeps for 3 seconds, just as the next is on its way.
            while time.monotonic() < held_until and answer.headers.get("content-length") == "0":
                await answer.aread()
                await asyncio.sleep(_ASK_EVERY_SECONDS)
                if await request.is_disconnected():
                    return Response()
                answer = await superlink.send(onward, stream=True)
        except (httpx.TransportError, ClientDisconnect):
            return PlainTextResponse("The SuperLink is not running.", 503)  # nodes try again
        if path == private.NODE_PUSHES and answer.is_success:
            busy_until[node] = time.monotonic() + _HOLD_SECONDS
        return StreamingResponse(
            answer.aiter_raw(),
            answer.status_code,
            _passed(answer.headers),
            background=BackgroundTask(answer.aclose),
        )

    routes = [
        Route(admission.PATH, admit, methods=["POST"]),
        Route(admission.STATUS, tell_status),
        Route(transfers.PATH, transfer, methods=["GET", "PUT", "DELETE"]),
        Route("/v1/{api}/{call}", forward, methods=["POST"]),
    ]
    return Starlette(routes=routes)


def _passed(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _OWN_HEADERS}


def gate_server(site: Site, keys: Mapping[bytes, str], secret: str = "") -> uvicorn.Server:
    superlink = httpx.AsyncClient(
        base_url=f"https://{site.inner_address}",
        verify=ssl.create_default_context(cafile=site.file("ca.crt")),
        headers={GATE_HEADER: secret},
        timeout=None,
        limits=httpx.Limits(max_connections=None, keepalive_expiry=2),  # the SuperLink's is 5 s
        trust_env=False,
    )
    config = uvicorn.Config(
        gate(superlink, site.token(), keys),
        host=str(site.listen),
        port=site.port,
        ssl_certfile=str(site.file("server.crt")),
        ssl_keyfile=str(site.file("server.key")),
        log_level="warning",
        timeout_graceful_shutdown=1,
    )
    return uvicorn.Server(config)
