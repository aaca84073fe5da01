"""Runs the command `flower-superlink ...` or `flower-supernode ...` as a federation needs it.

Any user of the server's machine can reach the SuperLink. So a request needs the gate's secret,
except on the Runtime API, each of whose calls Flower holds to a task's token or to that secret.
"""

import re
import secrets
import sys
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
    del sys.argv[0]
    if sys.argv[0] == "flower-supernode":
        private.run_supernode()
    else:
        private.run_superlink(lambda app: locked(app, Path(INNER_SECRET).read_bytes()))
