"""The next step of a solution, from a Hugging Face model or from a server."""

import itertools
import random
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from centralized.bg_mcts.tree import Path, Step
from centralized.language import LanguageModel
from centralized.language.answers import boxed, final_answer
from centralized.language.generating import Continuation, Generator
from centralized.language.loading import Tokens
from centralized.language.server import Server, TooLongError
from fedlab.models.loading import context_of, require_room

STOP, RETHINK = "\nStep", "\nThat may be wrong, so I will solve it again.\nStep"
CLOSE, _ANSWER_TOKENS = "\nSo the answer is \\boxed{", 12


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_p: float
    step_tokens: int
    seed: int


def _is_answer(path: Path, text: str, ended: bool) -> bool:
    """Return whether a complete step gives an answer: a box, or a number if the model stopped."""
    earlier = itertools.takewhile(lambda step: not step.is_last, reversed(path))
    attempt = "".join(step.text for step in list(earlier)[::-1]) + text
    return (final_answer(attempt) if ended else boxed(attempt)) is not None


def _closed(answer: str, tokens: int, log_prob: float | None) -> Step:
    """Return the last step, with a box that is closed whether or not the model closed it."""
    line = answer.strip().partition("\n")[0]
    content = boxed(CLOSE + line) or line.replace("{", "").replace("}", "").strip()
    return Step(f"{CLOSE}{content}}}", (), bool(content), tokens, True, log_prob)


class ModelSteps:
    """Samples the next step from a local model, reusing the cache of the path's prefix."""

    def __init__(self, model: LanguageModel, prompt: str, sampling: Sampling) -> None:
        self._model, self._most, self._prompt = model, sampling.step_tokens, model.encode(prompt)
        require_room(model.model, len(self._prompt) + 1, "The prompt")
        self._generate = Generator(model, sampling.temperature, sampling.top_p, sampling.seed)
        self.closing_tokens = len(model.plain(CLOSE)) + _ANSWER_TOKENS

    def close(self, path: Path) -> Step:
        model, forced = self._model, self._model.plain(CLOSE)
        so_far = self._prompt + [token for step in path for token in step.token_ids]
        if (room := context_of(model.model) - self.closing_tokens) < len(self._prompt):
            return Step("", ended=True, log_prob=-float("inf"))
        (found,) = self._generate(
            so_far[: int(min(room, len(so_far)))] + forced,
            *(1, _ANSWER_TOKENS, lambda tokens: boxed(CLOSE + model.decode(tokens)) is not None),
        )
        text, count = (
            model.decode(found.tokens[: len(found.tokens) - found.ended]),
            len(found.tokens),
        )
        return _closed(text, len(forced) + count, found.log_prob / count)

    def __call__(self, path: Path, max_tokens: int) -> Step:
        return self.several(path, 1, max_tokens)[0]

    def several(self, path: Path, count: int, max_tokens: int) -> list[Step]:
        """Sample up to `count` sibling steps, or fewer if the budget might not cover them all."""
        model, forced = self._model, Tokens()
        if path and path[-1].is_last:
            forced = model.plain(RETHINK)[:max_tokens]
        prefix = self._prompt + [t for step in path for t in step.token_ids] + forced
        room = context_of(model.model) - len(prefix)
        most = int(min(self._most, max_tokens - len(forced), room))
        if most < 1:
            return [Step(model.decode(forced), forced, ended=True, log_prob=-float("inf"))]
        count = max(1, min(count, max_tokens // (len(forced) + most)))
        tail = prefix[len(prefix) - len(forced) - 8 : len(prefix) - len(forced)]

        def text_of(tokens: Tokens) -> str:
            """Decode after a few prefix tokens, since a first token may lose its space."""
            before = model.decode(tail).rstrip("\N{REPLACEMENT CHARACTER}")
            whole = model.decode(tail + tokens).rstrip("\N{REPLACEMENT CHARACTER}")
            return whole[len(before) :]

        def stops(tokens: Tokens) -> bool:
            return STOP in model.decode((prefix[-len(STOP) :] + tokens)[-len(STOP) :]) and (
                STOP not in model.decode((prefix[-len(STOP) :] + tokens)[-len(STOP) : -1])
            )

        def step_of(found: Continuation) -> Step:
            ids = forced + found.tokens[: len(found.tokens) - found.ended]  # the turn stays open
            text, is_whole = text_of(ids), found.ended or stops(found.tokens)
            return Step(
                text,
                ids,
                is_whole and _is_answer(path, text, found.ended),
                tokens=len(forced) + len(found.tokens),
                ended=found.ended or len(found.tokens) == room,
                log_prob=found.log_prob / len(found.tokens),
            )

        return [step_of(each) for each in self._generate(prefix, count, most, stops)]


class ServerSteps:
    """Samples the next step from a server, and charges the tokens that the server counts."""

    def __init__(self, server: Server, prompt: str, sampling: Sampling) -> None:
        self._server, self._prompt, self._sampling = server, prompt, sampling
        self._seeds = random.Random(int(sampling.seed))  # with one seed, siblings would be twins
        self.closing_tokens = server.most_tokens(CLOSE) + _ANSWER_TOKENS

    def close(self, path: Path) -> Step:
        try:
            choice, tokens = self._complete(path, CLOSE, _ANSWER_TOKENS)
        except TooLongError:
            if not path:
                raise
            return self.close(path[:-1])
        charge = self.closing_tokens - _ANSWER_TOKENS
        return _closed(
            choice["text"], charge + tokens, _mean_log_prob(choice.get("logprobs") or {})
        )

    def _complete(self, path: Path, forced: str, most: int) -> tuple[dict[str, Any], int]:
        return self._server.complete(
            self._prompt + "".join(step.text for step in path) + forced,
            max_tokens=most,
            temperature=self._sampling.temperature,
            top_p=self._sampling.top_p,
            seed=self._seeds.getrandbits(31),
            stop=[STOP],
            logprobs=1,
        )

    def __call__(self, path: Path, max_tokens: int) -> Step:
        forced = RETHINK if path and path[-1].is_last else ""
        charge, sampling = self._server.most_tokens(forced), self._sampling
        if charge >= max_tokens:
            return Step("", tokens=max_tokens, ended=True, log_prob=-float("inf"))
        most = min(sampling.step_tokens, max_tokens - charge)
        try:
            choice, tokens = self._complete(path, forced, most)
        except TooLongError:
            if not path:
                raise
            # Charged in full, as if it had run into the end, so that the search moves on.
            return Step("", tokens=charge + most, ended=True, log_prob=-float("inf"))
        is_whole = choice.get("finish_reason") == "stop"
        # Only some servers, such as vLLM, say whether the model or the stop string ended a text.
        ended = is_whole and choice.get("stop_reason", STOP) != STOP
        ended |= is_whole and "stop_reason" not in choice and not choice["text"].strip()
        text = forced + choice["text"].removesuffix(STOP) + STOP * (is_whole and not ended)
        return Step(
            text,
            is_answer=is_whole and _is_answer(path, text, ended),
            tokens=charge + tokens,
            ended=ended,
            log_prob=_mean_log_prob(choice.get("logprobs") or {}),
        )


def _mean_log_prob(reported: dict[str, Any]) -> float | None:
    """Average the log-probabilities, given in the completions format or llama.cpp's chat format."""
    values = reported.get("token_logprobs") or [t["logprob"] for t in reported.get("content") or ()]
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
