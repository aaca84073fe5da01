"""Samples continuations of tokens, with a random generator of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from centralized.arguments import require
from centralized.language.loading import LanguageModel, Tokens
from centralized.language.prefixes import PrefixCache
from fedlab.config.schema import NonNegative, Seed, Share
from fedlab.models.loading import require_room


@dataclass
class Continuation:
    tokens: Tokens = field(default_factory=list)  # with the one that ended it
    log_prob: float = 0  # their sum, at temperature 1
    ended: bool = False  # by the model


class Generator:
    """At temperature 0 it is greedy. Calls that begin alike share a cache."""

    def __init__(
        self, model: LanguageModel, temperature: float = 1, top_p: float = 1, seed: int = 0
    ) -> None:
        require(NonNegative, temperature=temperature)
        require(Share, top_p=top_p)
        require(Seed, seed=seed)
        self._model, self._temperature, self._top_p = model, temperature, top_p
        self._cache, self._rng = PrefixCache(model), torch.Generator().manual_seed(int(seed))

    def __call__(
        self, prefix: Tokens, count: int, most: int, stops: Callable[[Tokens], bool]
    ) -> list[Continuation]:
        """`count` of them in one batch. Each ends by itself, by `stops`, or at `most` tokens."""
        model, found = self._model, [Continuation() for _ in range(count)]
        require_room(model.model, len(prefix) + most, "The text with its next step")
        cache = self._cache.branch(prefix[:-1], count) if self._cache.works else None
        active = found
        while active:
            rows = [prefix + each.tokens for each in active]
            logits = model.logits(rows if cache is None else [r[-1:] for r in rows], 1, cache)
            log_probs = logits[:, 0].float().log_softmax(1).cpu()
            for each, own, token in zip(active, log_probs, self._draw(log_probs).tolist()):
                each.tokens.append(token)
                each.log_prob += float(own[token])
                each.ended = token in model.endings
            going = [
                place
                for place, each in enumerate(active)
                if not (each.ended or len(each.tokens) == most or stops(each.tokens))
            ]
            if cache is not None and 0 < len(going) < len(active):
                cache.reorder_cache(torch.tensor(going))
            active = [active[place] for place in going]
        return found

    def _draw(self, log_probs: Tensor) -> Tensor:
        if not self._temperature:
            return log_probs.argmax(1)
        weights = (log_probs / self._temperature).softmax(1)
        if self._top_p < 1:
            ranked, order = weights.sort(1, descending=True)
            weights = weights.scatter(1, order, ranked * (ranked.cumsum(1) - ranked < self._top_p))
        return torch.multinomial(weights, 1, generator=self._rng)[:, 0]
