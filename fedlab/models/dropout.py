"""Dropout whose masks come from a client's own stream."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fedlab.core.randomness import Stream


def dropout_mask(noise: Stream, call: int, shape: Sequence[int], p: float, like: Tensor) -> Tensor:
    """Scaled masks [clients, *shape] for the forward pass's `call`-th active dropout."""
    kept = noise.child("dropout", call).uniform(shape, like) >= p
    return kept.to(like.dtype) / (1 - p if p < 1 else 1)


class StreamedDropout(TorchFunctionMode):
    """Within it, `F.dropout` uses the masks of the client at position `client` of `noise`."""

    def __init__(self, noise: Stream, client: int | Tensor = 0) -> None:
        super().__init__()
        self._noise, self._client = noise, client
        self.calls = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (self._dropout if func is F.dropout else func)(*args, **(kwargs or {}))

    def _dropout(
        self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        if not training or not p:
            return input
        like = torch.empty(0, dtype=input.dtype, device=input.device)
        mask = dropout_mask(self._noise, self.calls, input.shape, p, like)[self._client]
        self.calls += 1
        return input.mul_(mask) if inplace else input * mask
