"""Chat completions, from a mock on loopback."""

import pytest

from centralized.language.server import Server, TooLongError
from fedlab import RunError
from tests.pretrained import server


def said(**message):
    return 200, {"choices": [{"message": message}]}


def test_a_reply_sends_one_message_with_its_options_and_key():
    with server(lambda body: said(content=body["messages"][0]["content"][::-1])) as (url, requests):
        assert Server(f"{url}/", "m", api_key="k\n").reply("née?", max_tokens=3) == "?eén"
    messages = [{"role": "user", "content": "née?"}]
    sent = {"model": "m", "messages": messages, "max_tokens": 3}
    assert requests == [sent | {"route": "/v1/chat/completions", "key": "Bearer k"}]


def test_a_refusal_is_empty_and_a_busy_server_is_asked_again(monkeypatch):
    monkeypatch.setattr("centralized.language.server._WAITS", (0, 0))
    replies = [said(content=None, refusal="No."), said(), (429, {}), (503, {}), said(content="a")]
    with server(lambda _: replies.pop(0)) as (url, _):
        client = Server(url, "m")
        assert [client.reply("?") for _ in range(3)] == ["", "", "a"]


def test_what_is_no_chat_message_is_an_error_that_shows_it():
    faults = [
        ((200, {"choices": []}), RunError, "no chat message"),
        ((200, {"choices": [{"text": "a"}]}), RunError, "no chat message.*'text'"),
        ((200, {"choices": [{"message": "a"}]}), RunError, "no chat message"),
        ((200, ["a"]), RunError, "no chat message"),
        (said(content={"a": 1}), RunError, "no chat message"),
        ((401, "bad key"), RunError, "401.*bad key"),
        ((400, "maximum context length"), TooLongError, "context"),
    ]
    replies = [reply for reply, *_ in faults]
    with server(lambda _: replies.pop(0)) as (url, _):
        client = Server(url, "m")
        for _, kind, message in faults:
            with pytest.raises(kind, match=message):
                client.reply("?")
