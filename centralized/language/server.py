"""A client for an OpenAI-compatible server, such as vLLM's or llama.cpp's."""

import json
import os
import re
import warnings
from functools import partial
from typing import Any

from centralized.language.answers import without_thinking
from fedlab.models.chat import ChatFormat
from fedlab.models.hub import from_hub
from fedlab.support.errors import InputError, RunError, describe

_RETRIES = 6  # the library's waits between them come to some 20 seconds
_HEADERS = ("host", "accept", "accept-encoding", "content-length", "content-type", "user-agent")
# The options that some models refuse, each with its other name, or None if it can be left out.
_REPLACEMENTS = {"max_tokens": "max_completion_tokens"} | dict.fromkeys(
    ("temperature", "top_p", "seed", "logprobs")
)
_REFUSAL = re.compile(
    r"unsupported|not (?:be )?(?:support|allow|permitt)|unknown|unrecogni[sz]ed|deprecated"
    r"|only the default|instead",
    re.IGNORECASE,
)


class TooLongError(RunError):
    """The server has no room for the prompt with its answer."""


class Server:
    """A model behind the address `url`, which ends in /v1.

    The key is `api_key`, or else the variable FEDLAB_API_KEY. `tokenizer`, or its name or folder,
    gives `chat` its template. Without one, prompts are plain.
    """

    def __init__(
        self,
        url: str,
        model: str,
        tokenizer: Any = None,
        *,
        api_key: str | None = None,
        timeout: float = 600,
    ) -> None:
        import openai

        if not re.match(r"https?://[^/\s]", str(url)):
            raise InputError(f"The server's address should begin with http:// or https://: {url}")
        self.url, self.model = url.rstrip("/"), model
        key = (api_key or os.environ.get("FEDLAB_API_KEY") or "").strip()
        # A redirect would take the user's prompts to a host that they did not name.
        http = openai.DefaultHttpxClient(
            follow_redirects=False, event_hooks={"request": [partial(_set_headers, key)]}
        )
        connect = partial(
            openai.OpenAI, api_key="unused", timeout=timeout, max_retries=_RETRIES, http_client=http
        )
        try:
            self._client = connect(base_url=self.url)
        except Exception as error:  # its type is that of the library's own HTTP client
            raise InputError(f"{url} is no address of a server: {describe(error)}") from None
        self._refused: set[str] = set()
        is_named = isinstance(tokenizer, str | os.PathLike)
        self.tokenizer = from_hub("AutoTokenizer", os.fspath(tokenizer)) if is_named else tokenizer
        self.format = ChatFormat(self.tokenizer)

    def chat(self, question: str) -> str:
        """Without the opening token, if the server's own tokenizer will add that."""
        text, own = self.format.prompt(question), self.tokenizer
        adds_one = own is not None and own.encode("a")[0] == own.bos_token_id
        return text.removeprefix(own.bos_token) if adds_one else text

    def most_tokens(self, text: str) -> int:
        """Without a tokenizer, its bytes."""
        if self.tokenizer is None:
            return len(text.encode())
        return len(self.tokenizer.encode(text, add_special_tokens=False))

    def complete(self, prompt: str, **options: Any) -> tuple[dict[str, Any], int]:
        """The first choice, and the tokens that the server counted for it."""
        reply = self._post("completions", {"model": self.model, "prompt": prompt, **options})
        try:
            choice, tokens = reply["choices"][0], reply["usage"]["completion_tokens"]
            if isinstance(choice["text"], str) and isinstance(tokens, int):
                return choice, tokens
        except (LookupError, TypeError):
            pass
        raise RunError(f"{self.url} gave no text with usage.completion_tokens: {str(reply)[:200]}")

    def reply(self, question: str, **options: Any) -> str:
        """Return a chat completion, under the server's own template.

        A refusal is an empty text, with a warning. A reply that is cut off before any content is
        an error, since the empty text would pass for the model's answer.
        """
        messages = [{"role": "user", "content": question}]
        found = self._post(
            "chat/completions", {"model": self.model, "messages": messages} | options
        )
        try:
            choice = found["choices"][0]
            text = choice["message"].get("content") or ""
            is_empty = not without_thinking(text).strip()
        except (LookupError, TypeError, AttributeError):
            raise RunError(f"{self.url} gave no chat message: {str(found)[:200]}") from None
        if is_empty and choice.get("finish_reason") == "length":
            raise RunError(
                f"{self.model} reached max_tokens={options.get('max_tokens')} before it began its "
                "reply. A reasoning model spends its tokens on thinking first. Raise max_tokens, "
                "or turn its thinking off."
            )
        if is_empty and choice.get("finish_reason") == "content_filter":
            raise RunError(f"The content filter of {self.url} withheld the reply of {self.model}.")
        if is_empty and choice["message"].get("refusal"):
            warnings.warn(f"{self.model} refused to answer a prompt.", stacklevel=2)
        return text

    def _post(self, route: str, body: dict[str, Any]) -> Any:
        """The library retries. A request is only sent anew here without an option refused."""
        import openai

        url, refused = f"{self.url}/{route}", set(self._refused)
        names = {name: _REPLACEMENTS[name] if name in refused else name for name in body}
        sent = {own: body[name] for name, own in names.items() if own}
        try:
            return json.loads(self._client.post(route, body=sent, cast_to=str))
        except openai.APIStatusError as error:
            status, text = error.status_code, error.response.text
        except (openai.OpenAIError, ValueError) as error:
            cause = describe(error.__cause__ or error)
            raise RunError(f"No completion from {url}: {cause}") from None
        is_refusal = status in (400, 422) and _REFUSAL.search(text)
        named = [name for name in _REPLACEMENTS if name in sent and re.search(rf"\b{name}\b", text)]
        if route == "completions":  # it has no other name for the limit, which must hold
            named = [name for name in named if name != "max_tokens"]
        if not (is_refusal and named):
            kind = TooLongError if status == 400 and "context" in text.lower() else RunError
            raise kind(f"{url} answered {status}: {text[:200]}")
        self._refused.add(named[0])
        if not _REPLACEMENTS[named[0]]:
            warnings.warn(f"{self.model} refuses {named[0]}, so it uses its own.", stacklevel=3)
        return self._post(route, body)


def _set_headers(key: str, request: Any) -> None:
    """The library would add keys and headers from OPENAI_* variables, meant for another host."""
    for name in set(request.headers) - {*_HEADERS}:
        del request.headers[name]
    if key:
        request.headers["Authorization"] = f"Bearer {key}"
