"""Sampling from gated experts: exactly, by resampling, or token by token through a router."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from centralized.modular_experts import router as routing
from centralized.modular_experts.expert import Expert, continue_sequences
from centralized.modular_experts.gate import density_ratio
from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream


@dataclass(frozen=True)
class Mixture:
    experts: list[Expert]
    gate: Tensors
    length: int

    @property
    def _like(self) -> Tensor:
        return self.gate["centre"]

    def token_scores(self, x: Tensor) -> Tensor:
        return torch.stack([expert.token_scores(x) for expert in self.experts], dim=-1)

    def scores(self, x: Tensor) -> Tensor:
        return self.token_scores(x).sum(1)

    def from_each(self, count: int, rng: Stream) -> Tensor:
        """`count` sequences of each expert in turn: a stratified sample of their plain mean q."""
        device = self._like.device
        parts = [
            e.sample(count, self.length, rng.child(k), device) for k, e in enumerate(self.experts)
        ]
        return torch.stack(parts, dim=1).flatten(0, 1)

    def proposals(self, count: int, rng: Stream) -> Tensor:
        """Independent draws from q."""
        authors = (self._uniform(count, rng.child("authors")) * len(self.experts)).long()
        x = authors.new_empty(count, self.length)
        for k, expert in enumerate(self.experts):
            if own := int((authors == k).sum()):
                x[authors == k] = expert.sample(own, self.length, rng.child(k), x.device)
        return x

    def sample(self, count: int, rng: Stream) -> Tensor:
        """Exact draws from pi_g / Z: a proposal is kept with probability pi_g / (p q)."""
        kept: list[Tensor] = []
        for attempt in itertools.count():
            if (missing := count - sum(map(len, kept))) <= 0:
                break
            x = self.proposals(math.ceil(1.1 * missing * len(self.experts)) + 4, rng.child(attempt))
            chance = density_ratio(self.gate, self.scores(x)) / len(self.experts)
            kept.append(x[self._uniform(len(x), rng.child(attempt, "keep")) < chance])
        return torch.cat(kept)[:count]

    def resample(self, count: int, candidates: int, rng: Stream) -> Tensor:
        """One of `candidates` proposals each, in proportion to pi_g / q. Exact in the limit."""
        x = self.proposals(count * candidates, rng)
        reached = density_ratio(self.gate, self.scores(x)).double().view(count, -1).cumsum(1)
        chosen = torch.searchsorted(
            reached, self._uniform(count, rng.child("keep"))[:, None] * reached[:, -1:]
        )
        return x.unflatten(0, (count, -1))[torch.arange(count), chosen[:, 0]]

    def generate(self, router: Tensors, prompts: Tensor, rng: Stream) -> Tensor:
        """Continues `prompts` [sequences, tokens] to full length, with one pass of each expert."""

        def start() -> Callable[[Tensor], Tensor]:
            caches: list[Any] = [None] * len(self.experts)
            history = latest = self._like.new_zeros(1, len(self.experts))

            def step(prefix: Tensor) -> Tensor:
                nonlocal history, latest
                if prefix.shape[1]:
                    history = history + latest[torch.arange(len(prefix)), prefix[:, -1]]
                steps = [e.eval().next_token(prefix, c) for e, c in zip(self.experts, caches)]
                caches[:] = [cache for _, cache in steps]
                latest = torch.stack([scores for scores, _ in steps], dim=-1).to(history)
                progress = history.new_tensor(prefix.shape[1] / self.length)
                return (routing.log_weights(router, history, progress)[:, None] + latest).logsumexp(
                    -1
                )

            return step

        width = self.experts[0].vocabulary * len(self.experts)
        return continue_sequences(prompts, self.length, start, width, rng)

    def _uniform(self, count: int, rng: Stream) -> Tensor:
        return rng.uniform((count,), self._like.double())[0]
