"""Prompts with their completions, as a model reads them."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from centralized.language.loading import Tokens
from centralized.training.policy import Policy
from fedlab.models.chat import Row


def prompt_tokens(policy: Policy, rows: Sequence[Row]) -> list[Tokens]:
    inputs = policy.encode(rows)
    return [
        ids[real].tolist() for ids, real in zip(inputs["input_ids"], inputs["attention_mask"] > 0)
    ]


@dataclass(frozen=True)
class Episodes:
    """Prompts and completions. A forward pass returns all completions' tokens concatenated."""

    prompts: list[Tokens]
    completions: list[Tokens]

    def __len__(self) -> int:
        return len(self.prompts)

    def part(self, indices: Sequence[int]) -> "Episodes":
        return Episodes([self.prompts[n] for n in indices], [self.completions[n] for n in indices])

    def mask(self, device: torch.device) -> Tensor:
        """Return a mask of the real tokens, shaped [sequences, longest completion]."""
        return _spans([0] * len(self), map(len, self.completions), device)

    def inputs(self, device: torch.device) -> tuple[dict[str, Any], Tensor]:
        """Return the model's arguments, and a mask of the positions just before each token.

        The padding is on the right, where no token reads it and it moves no position.
        """
        rows = [prompt + own[:-1] for prompt, own in zip(self.prompts, self.completions)]
        width = max(map(len, rows))
        ids = torch.tensor([row + row[-1:] * (width - len(row)) for row in rows], device=device)
        states = _spans([len(prompt) - 1 for prompt in self.prompts], map(len, rows), device)
        return {
            "input_ids": ids,
            "attention_mask": torch.ones_like(ids),
            "use_cache": False,
        }, states

    def log_probs(self, model: Any, temperature: float) -> Tensor:
        """Return each completion token's log-probability at the sampling temperature."""
        inputs, states = self.inputs(model.device)
        last = states.shape[1] - min(map(len, self.prompts)) + 1
        if "logits_to_keep" in inspect.signature(model.forward).parameters:
            inputs["logits_to_keep"] = last
        logits = model(**inputs).logits[:, -last:][states[:, -last:]].float() / temperature
        tokens = torch.tensor([token for own in self.completions for token in own])
        return -torch.nn.functional.cross_entropy(
            logits, tokens.to(logits.device), reduction="none"
        )


def _spans(starts: Iterable[int], ends: Iterable[int], device: torch.device) -> Tensor:
    first, last = (torch.tensor([*each], device=device)[:, None] for each in (starts, ends))
    places = torch.arange(int(last.max()), device=device)
    return (first <= places) & (places < last)
