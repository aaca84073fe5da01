"""How much an attention map says, and how closely it follows the graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional as F

from centralized.slash.graphs import Span
from fedlab.support.errors import InputError


def adjacency(spans: Sequence[Span], length: int) -> Tensor:
    """M[i, j] = 1 where j <= i and both tokens lie in one span."""
    mask = torch.zeros(length, length, dtype=torch.bool)
    for start, end in spans:
        mask[start:end, start:end] = True
    return mask.tril()


def activity(maps: Tensor) -> Tensor:
    """H = -sum q ln q, where q are the shares of the squared singular values."""
    squares = torch.linalg.eigvalsh(maps.double() @ maps.double().mT).clamp_min(0)
    return torch.special.entr(squares / squares.sum(-1, keepdim=True)).sum(-1)


def sawtooth_score(attention: ArrayLike, spans: Sequence[Span]) -> Any:
    """C in [0, 1], of a map or of each in a stack. A span is the range (start, end) of tokens.

    Short spans score high under any attention: they need about 12 tokens.
    """
    maps = torch.as_tensor(attention).detach().float().cpu()
    if maps.ndim < 2 or maps.shape[-1] != maps.shape[-2] or not maps.isfinite().all():
        raise InputError(f"Attention should be finite and square, not {tuple(maps.shape)}.")
    edges = [0, *(place for span in spans for place in span), maps.shape[-1]]
    if not len(spans) or edges != sorted(edges) or any(a == b for a, b in spans):
        raise InputError(f"Spans should be in order, apart, and within {maps.shape[-1]} tokens.")
    first, last = spans[0][0], spans[-1][1]
    spans = [(start - first, end - first) for start, end in spans]
    cropped = maps[..., first:last, first:last].reshape(-1, last - first, last - first)
    strongest = _strongest(cropped, int(adjacency(spans, last - first).sum()))
    scores = [
        np.max([_span_score(strongest, start + by, end + by) for by in range(-2, 3)], 0)
        for start, end in spans
    ]
    weights = [end - start for start, end in spans]
    return np.average(scores, 0, weights).reshape(maps.shape[:-2])[()]


def _strongest(maps: Tensor, count: int) -> NDArray[Any]:
    """The `count` largest cells, with their gaps closed by a dilation and an erosion of 3 x 3."""
    flat = maps.flatten(1)
    chosen = torch.zeros_like(flat).scatter(1, flat.topk(count).indices, 1) * (flat > 0)
    grown = F.max_pool2d(chosen.view_as(maps), 3, 1, 1)
    return (-F.max_pool2d(-grown, 3, 1, 1)).double().numpy()


def _span_score(strongest: NDArray[Any], start: int, end: int) -> NDArray[Any]:
    """(1 - out)(1 - miss): of the strip left of the block, and of the block's far corner."""
    reach = max(round((end - start) / 4), 4)
    start, end = max(start, 0), max(end, 0)
    strip, block = (
        strongest[:, start:end, c] for c in (slice(max(0, start - 2), start), slice(start, end))
    )
    far = block[:, np.tri(block.shape[1], k=-reach, dtype=bool)]
    whole = np.ones(len(strongest))
    return (1 - strip.mean((1, 2)) if strip.size else whole) * (far.mean(1) if far.size else whole)


def upper_class(values: ArrayLike) -> NDArray[np.bool_]:
    """By Otsu's threshold, which makes the variance between two classes largest."""
    values = np.asarray(values, float)
    ranked = np.sort(values, axis=None)
    below = np.arange(1, len(ranked))
    gaps = np.cumsum(ranked - ranked.mean())[:-1] ** 2 / (below * below[::-1])
    return values >= ranked[1 + gaps.argmax() if len(gaps) else 0]
