"""A client for an OpenAI-compatible server, such as vLLM's or llama.cpp's."""

import os
import time
from typing import Any

import httpx

from centralized.language.chat import ChatFormat
from fedlab.errors import InputError, RunError, describe
from fedlab.models.hub import from_hub

_BUSY, _WAITS = (429, 503), (1, 4, 16)  # a busy server has generated nothing, so it is asked again


class TooLongError(RunError):
    """The server has no room for the prompt with its answer."""


class Server:
    """`url` ends in /v1. The key is `api_key`, or else the variable FEDLAB_API_KEY.

    `tokenizer`, or its name or folder, gives `chat` its template. Without one, prompts are plain.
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
        if not str(url).startswith(("http://", "https://")):
            raise InputError(f"The server's address should begin with http:// or https://: {url}")
        self.url, self.model = url.rstrip("/"), model
        key = api_key or os.environ.get("FEDLAB_API_KEY")
        self._options: dict[str, Any] = {
            "headers": {"Authorization": f"Bearer {key.strip()}"} if key else {},
            "timeout": timeout,
            "verify": httpx.create_ssl_context(),  # once, since it takes longer than a short step
        }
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
        """A chat completion, under the server's own template. A refusal is an empty text."""
        messages = [{"role": "user", "content": question}]
        found = self._post(
            "chat/completions", {"model": self.model, "messages": messages} | options
        )
        try:
            # A model that spent all its tokens on thinking has no content either.
            if isinstance(text := found["choices"][0]["message"].get("content") or "", str):
                return text
        except (LookupError, TypeError, AttributeError):
            pass
        raise RunError(f"{self.url} gave no chat message: {str(found)[:200]}")

    def _post(self, route: str, body: dict[str, Any]) -> Any:
        url = f"{self.url}/{route}"
        try:
            for wait in (*_WAITS, None):
                reply = httpx.post(url, json=body, **self._options)
                if reply.status_code not in _BUSY or wait is None:
                    break
                time.sleep(wait)
            if not reply.is_success:
                is_long = reply.status_code == 400 and "context" in reply.text.lower()
                kind = TooLongError if is_long else RunError
                raise kind(f"{url} answered {reply.status_code}: {reply.text[:200]}")
            return reply.json()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise RunError(f"No completion from {url}: {describe(error)}") from None
