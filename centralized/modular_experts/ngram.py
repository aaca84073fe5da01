"""A byte n-gram model. Each order is smoothed towards the one below, and the lowest to uniform:

p_n(x | context) = (count(context, x) + s * p_{n-1}(x)) / (count(context) + s)
"""

from collections.abc import Iterator
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from centralized.modular_experts.expert import BYTES, Expert, ExpertChoice
from fedlab.config.schema import Count, Positive
from fedlab.core.payload import Tensors
from fedlab.models.build import Shape

# An n-gram's key has its bytes as digits behind a leading 1, so all orders share one sorted table
# and a context's continuations lie side by side.
_BASE = BYTES + 1
_BEFORE_START = _PRUNED = BYTES  # as a context's digit, and as the last one


class NgramModel(ExpertChoice):
    order: Annotated[Count, Field(le=7)] = 3
    smoothing: Positive = 10.0
    max_entries: Count | None = None

    @property
    def label(self) -> str:
        return f"{self.order}-gram"

    def build(self, input_shape: Shape, outputs: int) -> Expert:
        return NgramExpert(self)


class NgramExpert(Expert):
    keys: Tensor
    counts: Tensor

    def __init__(self, options: NgramModel) -> None:
        super().__init__()
        self.options = options
        self.register_buffer("keys", torch.empty(0, dtype=torch.int64))
        self.register_buffer("counts", torch.empty(0))

    def count(self, x: Tensor) -> None:
        """Fits the model. Past `max_entries` it keeps the most frequent n-grams."""
        grams = torch.cat(
            [(context[:, :-1] * _BASE + x).flatten() for context in self._contexts(x)]
        )
        keys, counts = grams.unique(return_counts=True)
        kept = torch.zeros_like(keys, dtype=torch.bool)
        kept[counts.argsort(descending=True, stable=True)[: self.options.max_entries]] = True
        # What is pruned from a context that survives is booked there, and backs off.
        booked = kept | torch.isin(keys // _BASE, keys[kept] // _BASE)
        keys = torch.where(kept, keys, keys // _BASE * _BASE + _PRUNED)[booked]
        self.keys, entry = keys.unique(return_inverse=True)
        self.counts = self.counts.new_zeros(len(self.keys)).index_add_(
            0, entry, counts[booked].to(self.counts.dtype)
        )

    def load(self, flat: Tensors) -> None:
        self.keys, self.counts = flat["keys"], flat["counts"]

    def forward(self, x: Tensor) -> Tensor:
        before, strength = self._running_total(), self.options.smoothing
        p = before.new_full(x.shape, 1 / BYTES)
        for context in self._contexts(x):
            first = context[:, :-1] * _BASE
            low, at, after, last, high = (
                before[torch.searchsorted(self.keys, key)]
                for key in (first, first + x, first + x + 1, first + _PRUNED, first + _BASE)
            )
            p = (after - at + (strength + high - last) * p) / (high - low + strength)
        return p.log().to(self.counts.dtype)

    def next_token(self, prefix: Tensor, cache: Any) -> tuple[Tensor, Any]:
        strength = self.options.smoothing
        p = self.counts.new_full((len(prefix), BYTES), 1 / BYTES, dtype=torch.float64)
        for context in self._contexts(prefix[:, max(0, prefix.shape[1] - self.options.order) :]):
            distinct, which = context[:, -1].unique(return_inverse=True)
            low, high = (torch.searchsorted(self.keys, (distinct + n) * _BASE) for n in (0, 1))
            rows = torch.repeat_interleave(high - low)
            entries = (
                torch.arange(len(rows), device=rows.device) + (high - (high - low).cumsum(0))[rows]
            )
            seen = p.new_zeros(len(distinct), _BASE)
            seen[rows, self.keys[entries] % _BASE] = self.counts[entries].double()
            p = p.mul_(strength + seen[which, _PRUNED:]).add_(seen[which, :BYTES])
            p = p.div_((seen.sum(1, True) + strength)[which])
        return p.log_(), None

    def _running_total(self) -> Tensor:
        return F.pad(self.counts.double().cumsum(0), (1, 0))

    def _contexts(self, x: Tensor) -> Iterator[Tensor]:
        """From the lowest order up, the context's key before each of `length + 1` positions."""
        order = self.options.order
        padded = F.pad(x, (order, 0), value=_BEFORE_START)
        digits = torch.zeros_like(padded[:, order - 1 :])
        for back in range(order):
            yield digits + _BASE**back
            digits = digits + padded[:, order - 1 - back : padded.shape[1] - back] * _BASE**back
