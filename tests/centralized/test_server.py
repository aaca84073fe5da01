"""Chat completions, from a mock on loopback."""

import pytest

from centralized.language import ChatModel
from centralized.language.server import Server, TooLongError
from fedlab import InputError, RunError
from tests.pretrained import server


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr("time.sleep", (found := []).append)
    return found


def said(**message):
    return 200, {"choices": [{"message": message}]}


def test_a_reply_sends_one_message_with_its_options_and_key():
    with server(lambda body: said(content=body["messages"][0]["content"][::-1])) as (url, requests):
        assert Server(f"{url}/", "m", api_key="k\n").reply("née?", max_tokens=3) == "?eén"
    messages = [{"role": "user", "content": "née?"}]
    sent = {"model": "m", "messages": messages, "max_tokens": 3}
    assert requests == [sent | {"route": "/v1/chat/completions", "key": "Bearer k"}]


def test_a_refusal_is_empty_and_a_busy_server_is_asked_again(waits):
    replies = [said(content=None, refusal="No."), said(), (429, {}), (503, {}), said(content="a")]
    with server(lambda _: replies.pop(0)) as (url, _):
        client = Server(url, "m")
        with pytest.warns(UserWarning, match="refused"):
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


@pytest.mark.parametrize("fault", [(500, {}), (502, "gateway"), (504, {}), (408, {}), None])
def test_a_passing_fault_is_retried_and_a_lasting_one_is_named(fault, waits):
    replies = [fault, said(content="a")]
    with server(lambda _: replies.pop(0) if replies else fault) as (url, requests):
        client = Server(url, "m")
        assert (client.reply("?"), len(requests)) == ("a", 2)
        with pytest.raises(RunError, match=f"answered {fault[0]}" if fault else "No completion"):
            client.reply("?")
    assert len(requests) == 2 + 7


def test_it_waits_as_long_as_the_server_asks(waits):
    replies = [(429, {}, {"Retry-After": "37"}), said(content="a")]
    with server(lambda _: replies.pop(0)) as (url, _):
        assert Server(url, "m").reply("?") == "a"
    assert sum(waits) == pytest.approx(37, abs=1)


def test_options_that_a_model_refuses_are_renamed_or_dropped_once():
    def picky(body):
        if "max_tokens" in body:
            message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        elif "temperature" in body:
            message = "'temperature' does not support 0 with this model."
        else:
            return said(content="a")
        return 400, {"error": {"message": message}}

    with server(picky) as (url, requests):
        chat = ChatModel(Server(url, "m"), 7)
        with pytest.warns(UserWarning, match="refuses temperature"):
            assert [chat("One?"), chat("Two?")] == ["a", "a"]
    assert [each.get("max_completion_tokens") for each in requests] == [None, 7, 7, 7]


def test_a_limit_on_tokens_is_never_dropped():
    refusal = (400, "max_tokens and max_completion_tokens are not supported")
    with server(lambda _: refusal) as (url, requests):
        for ask in (Server(url, "m").complete, Server(url, "m").reply):
            with pytest.raises(RunError, match="not supported"):
                ask("?", max_tokens=3)
    assert [each.get("max_tokens") or each["max_completion_tokens"] for each in requests] == [3] * 3


@pytest.mark.parametrize(
    ("content", "reason", "message"),
    [
        (None, "length", "max_tokens=5 before it began"),
        (" ", "length", "Raise max_tokens"),
        ("<think>Hmm", "length", "thinking"),
        ("Hmm</think>", "length", "thinking"),
        ("<think>Hmm", None, "thinking"),
        ("", "content_filter", "content filter"),
    ],
)
def test_a_reply_that_is_cut_off_before_any_content_is_an_error(content, reason, message):
    reply = {"choices": [{"message": {"content": content}, "finish_reason": reason}]}
    with server(lambda _: (200, reply)) as (url, _):
        chat = ChatModel(Server(url, "m"), 5)
        with pytest.raises(RunError, match=message):
            chat("?")
        reply["choices"][0]["message"]["content"] = "It beg"
        assert chat("Again?") == "It beg"


def test_nothing_goes_to_another_host_and_no_key_of_openais_to_this_one(monkeypatch):
    monkeypatch.delenv("FEDLAB_API_KEY", raising=False)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "planted")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: planted\nAuthorization: planted")
    with server(lambda _: said(content="b")) as (other, strays):
        monkeypatch.setenv("OPENAI_BASE_URL", other)
        replies = [said(content="a"), (307, {}, {"Location": f"{other}/chat/completions"})]
        with server(lambda _: replies.pop(0), headers := []) as (url, requests):
            assert Server(url, "m").reply("?") == "a"
            with pytest.raises(RunError, match="307"):
                Server(url, "m", api_key="own").reply("?")
        for address in (None, "", "http://", "/v1"):
            with pytest.raises(InputError, match="address"):
                Server(address, "m")
    assert [each["key"] for each in requests] == [None, "Bearer own"]
    assert ("planted" in str(headers), strays) == (False, [])
