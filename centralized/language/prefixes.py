"""Keys and values of one sequence, kept so that a shared beginning is read once."""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from centralized.language.loading import LanguageModel, Tokens

_ATTENTION = {"full_attention", "sliding_attention"}


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differing = (place for place, (a, b) in enumerate(zip(first, second)) if a != b)
    return next(differing, min(len(first), len(second)))


class PrefixCache:
    """Good only while the model and its hooks stay as they are."""

    def __init__(self, model: LanguageModel) -> None:
        kinds = getattr(model.model.config.get_text_config(), "layer_types", None) or ()
        # A recurrent state cannot be wound back.
        self.works = (
            "cache" in model.arguments
            and set(kinds) <= _ATTENTION
            and not getattr(model.model, "_is_stateful", False)
        )
        self._model, self._tokens = model, Tokens()
        self._cache: Any = None

    def branch(self, prefix: Tokens, rows: int) -> Any:
        """A cache of `prefix` in each of `rows`, which the caller may extend."""
        from transformers import DynamicCache

        if not prefix:
            return DynamicCache()
        kept = shared_length(self._tokens, prefix)
        if kept == len(prefix) - 1:  # a single token would pass for a step of decoding
            kept = max(0, kept - 1)
        cache = self._cache if kept else DynamicCache()  # without a config it drops no token
        cache.crop(kept - len(self._tokens) if kept else 0)
        self._tokens = []  # until the cache is whole again
        if kept < len(prefix):
            self._model.logits([prefix[kept:]], 1, cache)
        self._tokens, self._cache = prefix, cache
        branch = copy.deepcopy(cache)
        branch.reorder_cache(torch.zeros(rows, dtype=torch.long))
        return branch
