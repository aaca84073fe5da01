import asyncio
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from fedlab.deploy import admission, credentials
from fedlab.deploy.gate import gate
from fedlab.nodes.sites import TOKEN_HEADER
from fedlab.wire import private

PAIRS = {name: credentials.node_keys() for name in ("basel", "geneva", "stranger")}
KEYS = {credentials.as_registered(PAIRS[name][1]): name for name in ("basel", "geneva")}


def signed(name="basel", ahead=0):
    return private.signed_headers(PAIRS[name][0], datetime.now(UTC) + timedelta(seconds=ahead))


def through_the_gate(answer, *calls, body=b"x"):
    """The responses to (path, headers) calls, and the requests that reached the SuperLink."""
    reached = []

    def superlink(request):
        reached.append(request)
        sent = answer(len(reached))
        return httpx.Response(
            200, headers={"content-length": str(len(sent))}, stream=httpx.ByteStream(sent)
        )

    async def call():
        inner = httpx.AsyncClient(transport=httpx.MockTransport(superlink), base_url="http://inner")
        transport = httpx.ASGITransport(gate(inner, "secret", KEYS))
        async with httpx.AsyncClient(transport=transport, base_url="http://gate") as client:
            return [await client.post(path, headers=shown, content=body) for path, shown in calls]

    return asyncio.run(call()), reached


@pytest.mark.parametrize(
    ("path", "token", "passes"),
    [
        ("/v1/fleet/activate-node", "", True),
        ("/v1/control/start-run", "secret", True),
        ("/v1/control/start-run", "", False),
        ("/v1/control/register-node", "secre", False),
        ("/v1/runtime/push-logs", "secret", False),
        ("/v1/fleet/%2e%2e%2fcontrol%2fstart-run", "", False),
    ],
)
def test_only_the_operator_gives_commands(path, token, passes):
    (response,), reached = through_the_gate(
        lambda _: b"ok", (path, signed() | {TOKEN_HEADER: token})
    )
    assert (response.is_success, len(reached)) == (passes, passes)
    assert all(TOKEN_HEADER not in request.headers for request in reached)


def test_a_node_that_has_just_replied_waits_at_the_gate_for_its_next_message():
    busy, idle = signed("basel"), signed("geneva")
    calls = (private.NODE_PUSHES, busy), (private.NODE_PULLS, idle), (private.NODE_PULLS, busy)
    responses, reached = through_the_gate(lambda count: b"work" * (count == 5), *calls)
    assert [response.content for response in responses] == [b"", b"", b"work"]
    assert [request.content for request in reached[2:]] == [b"x"] * 3


def test_without_a_superlink_nodes_are_told_to_try_again():
    def refuse(_):
        raise httpx.ConnectError("refused")

    assert through_the_gate(refuse, (private.NODE_PULLS, signed()))[0][0].status_code == 503


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        (dict, "does not know this key"),
        (lambda: signed("stranger"), "does not know this key"),
        (lambda: signed() | {"flwr-signature": "not base64"}, "does not know this key"),
        (lambda: signed() | {"flwr-signature": signed("geneva")["flwr-signature"]}, "this key"),
        (lambda: signed(ahead=600), "ahead of the server's"),
        (lambda: signed("geneva", -900), "The clock of the node geneva is 9"),
    ],
)
@pytest.mark.parametrize("path", [private.NODE_PUSHES, admission.PATH])
def test_a_strangers_body_is_neither_read_nor_forwarded(headers, reason, path):
    read = []

    async def body():
        read.append(True)
        yield bytes(1000)

    (response,), reached = through_the_gate(lambda _: b"ok", (path, headers()), body=body())
    assert (response.status_code, response.headers["connection"]) == (401, "close")
    assert reason in response.text
    assert not reached
    assert not read


@pytest.mark.parametrize(("ahead", "admitted"), [(0, True), (-200, True), (600, False)])
def test_the_gate_admits_whom_flower_would(ahead, admitted):
    (response,), _ = through_the_gate(lambda _: b"", (admission.PATH, signed(ahead=ahead)))
    assert response.is_success == admitted
