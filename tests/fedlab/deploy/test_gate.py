import asyncio

import httpx
import pytest

from fedlab.deploy.gate import gate
from fedlab.deploy.sites import TOKEN_HEADER
from fedlab.flower import private


def through_the_gate(answer, *calls):
    """The responses to (path, headers) calls, and the requests that reached the SuperLink."""
    reached = []

    def superlink(request):
        reached.append(request)
        body = answer(len(reached))
        return httpx.Response(
            200, headers={"content-length": str(len(body))}, stream=httpx.ByteStream(body)
        )

    async def call():
        inner = httpx.AsyncClient(transport=httpx.MockTransport(superlink), base_url="http://inner")
        transport = httpx.ASGITransport(gate(inner, "secret"))
        async with httpx.AsyncClient(transport=transport, base_url="http://gate") as client:
            return [await client.post(path, headers=shown, content=b"x") for path, shown in calls]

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
    (response,), reached = through_the_gate(lambda _: b"ok", (path, {TOKEN_HEADER: token}))
    assert (response.is_success, len(reached)) == (passes, passes)
    assert all(TOKEN_HEADER not in request.headers for request in reached)


def test_a_node_that_has_just_replied_waits_at_the_gate_for_its_next_message():
    busy, idle = ({private.NODE_KEY_HEADER: key} for key in "ab")
    calls = (private.NODE_PUSHES, busy), (private.NODE_PULLS, idle), (private.NODE_PULLS, busy)
    responses, reached = through_the_gate(lambda count: b"work" * (count == 5), *calls)
    assert [response.content for response in responses] == [b"", b"", b"work"]
    assert [request.content for request in reached[2:]] == [b"x"] * 3


def test_without_a_superlink_nodes_are_told_to_try_again():
    def refuse(_):
        raise httpx.ConnectError("refused")

    assert through_the_gate(refuse, (private.NODE_PULLS, {}))[0][0].status_code == 503
