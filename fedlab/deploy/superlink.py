"""Flower's SuperLink, behind a lock. It takes the arguments of `flower-superlink`.

Any user of the server's machine can reach its loopback port. So a request needs the gate's secret,
except on the Runtime API, each of whose calls Flower holds to a task's token or to that secret.
"""

import re
import secrets
from pathlib import Path

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fedlab.nodes.sites import GATE_HEADER, INNER_SECRET
from fedlab.wire import private


def locked(app: ASGIApp, secret: bytes) -> ASGIApp:
    async def check(scope: Scope, receive: Receive, send: Send) -> None:
        shown = dict(scope.get("headers", ())).get(GATE_HEADER.encode(), b"")
        is_open = scope["type"] == "lifespan" or re.fullmatch(private.RUNTIME_CALL, scope["path"])
        refusal = PlainTextResponse("Only the gate may call this.", 403, {"connection": "close"})
        await (app if is_open or secrets.compare_digest(shown, secret) else refusal)(
            scope, receive, send
        )

    return check


if __name__ == "__main__":
    private.run_superlink(lambda app: locked(app, Path(INNER_SECRET).read_bytes()))
