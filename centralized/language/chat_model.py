"""One face for a local model, a server and any function from text to text."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

from centralized.arguments import require
from centralized.language.answers import without_thinking
from centralized.language.generating import Generator
from centralized.language.loading import LanguageModel
from centralized.language.prefixes import PrefixCache
from centralized.language.scoring import finite_logits
from centralized.language.server import Server
from fedlab.config.schema import Count
from fedlab.models.loading import require_room
from fedlab.support.errors import InputError, RunError


class ChatModel:
    """`source` is a model's name or folder, a `LanguageModel`, a `Server` or a function.

    Decoding is greedy, and recent replies are remembered.
    """

    def __init__(self, source: Any, max_tokens: int = 256) -> None:
        require(Count, max_tokens=max_tokens)
        self._local: _Local | None = None
        ask: Callable[[str], Any]
        self.name: str = getattr(source, "__name__", type(source).__name__)
        if isinstance(source, Server):
            ask = partial(source.reply, max_tokens=max_tokens, temperature=0)
            self.name = source.model
        elif callable(source) and not hasattr(source, "name_or_path"):
            ask = source
        elif isinstance(source, str | os.PathLike) or {"name_or_path", "tokenizer"} & {
            *dir(source)
        }:
            ask = self._local = _Local(source, max_tokens)
            self.name = self._local.name
        else:
            raise InputError(
                f"A {type(source).__name__} is no model, server or function of a text."
            )
        self._ask = lru_cache(maxsize=256)(ask)

    @classmethod
    def of(cls, source: Any) -> "ChatModel":
        return source if isinstance(source, cls) else cls(source)

    def __call__(self, prompt: str) -> str:
        if not isinstance(reply := self._ask(prompt), str):
            raise RunError(f"The model should give a text, and gave a {type(reply).__name__}.")
        text = without_thinking(reply).strip()
        if not text and "<think>" in reply.rpartition("</think>")[2]:
            raise RunError(
                f"{self.name} was cut off while thinking, before it began its reply. Raise "
                "max_tokens, or turn its thinking off."
            )
        return text

    def choose(self, question: str, options: Sequence[str]) -> str | None:
        """A local model's likeliest option. Of any other, the one that its reply names, if any."""
        prompt = f"{question}\nReply with one of: {', '.join(options)}."
        if self._local:
            return self._local.likeliest(prompt, options)
        return option_in(self(prompt), options)


def option_in(reply: str, options: Sequence[str]) -> str | None:
    """The one after "Answer:", or that opens the reply, or else the only one that it names.

    An option that the reply denies, as in "It is not High", is not named.
    """
    names = "|".join(map(re.escape, options))
    reply = re.sub(rf"(?:\bnot|n't|\bnever)[\s*\"']+(?:{names})\b", "", reply, flags=re.I)
    for pattern in (
        rf"answer(?: is)?\W+({names})\b",
        rf"\A\W*({names})(?![\w ])",
        rf"\b({names})\b",
    ):
        if len(named := {name.lower() for name in re.findall(pattern, reply, re.I)}) == 1:
            return next(option for option in options if option.lower() in named)
    return None


class _Local:
    def __init__(self, source: Any, most: int) -> None:
        self._model = LanguageModel.of(source)
        self.name = self._model.name
        self._most, self._cache = most, PrefixCache(self._model)
        self._generate = Generator(self._model, temperature=0)

    def __call__(self, prompt: str) -> str:
        tokens = self._model.encode(self._chat(prompt))
        (reply,) = self._generate(tokens, 1, self._most, lambda _: False)
        return self._model.decode(reply.tokens)

    def likeliest(self, prompt: str, options: Sequence[str]) -> str:
        """As `answer_log_probs`, with a cache that lasts: many questions follow one report."""

        text = self._chat(prompt)
        befores, afters = zip(*(self._model.answered(text, option) for option in options))
        before, longest = befores[0], max(map(len, afters))
        require_room(self._model.model, len(before) + longest, "A question with its answer")
        shared = len(before) - 2 if self._cache.works else 0
        cache = self._cache.branch(before[:shared], len(options)) if shared else None
        logits = self._model.logits([before[shared:] + own for own in afters], longest + 1, cache)
        log_probs = finite_logits(logits).log_softmax(2)
        sums = [float(row[range(len(own)), own].sum()) for row, own in zip(log_probs, afters)]
        return options[sums.index(max(sums))]

    def _chat(self, prompt: str) -> str:
        """A report that spells out a special token must not end the user's turn with it."""
        for token in self._special:
            prompt = prompt.replace(token, f"{token[0]} {token[1:]}")
        return self._model.chat(prompt)

    @cached_property
    def _special(self) -> list[str]:
        added = self._model.tokenizer.added_tokens_decoder.values()
        return [token.content for token in added if token.special and token.content[1:]]
