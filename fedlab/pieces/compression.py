"""Smaller uploads. What is packed here is what travels, so the byte counts are the true ones.

Only the updates of trained weights are packed. Buffers, such as a variance, travel as they are.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedlab.config.schema import Count, Share
from fedlab.core.payload import Clients, Replies, Tensors, prefixed, under
from fedlab.core.randomness import Stream
from fedlab.core.screening import Refused, require_layout
from fedlab.pieces.base import Piece, UploadTransform
from fedlab.pieces.vectors import moved, updates

_PACKED = "packed"


class Compressor(UploadTransform, ABC):
    def __init__(self, start: Tensors) -> None:
        """`start` holds the trained weights that the clients were sent."""
        self._start, self._like = start, next(iter(start.values()))
        self._sizes = [weight.numel() for weight in start.values()]

    @abstractmethod
    def _encode(self, steps: Tensor, rng: Stream) -> Tensors: ...

    @abstractmethod
    def _decode(self, packed: Tensors) -> Tensor: ...

    @abstractmethod
    def _check(self, packed: Tensors) -> None: ...

    def encode(self, arrays: Tensors, clients: Clients, rng: Stream) -> Tensors:
        rest = {name: value for name, value in arrays.items() if name not in self._start}
        packed = self._encode(updates(arrays, self._start), rng.child("rounding"))
        return rest | prefixed(_PACKED, packed)

    def encode_with_feedback(
        self, arrays: Tensors, clients: Clients, rng: Stream, unsent: Tensors
    ) -> Tensors:
        """p = update + e; send C(p); e <- p - C(p) (Karimireddy et al., 2019)."""
        if not unsent:
            return self.encode(arrays, clients, rng)
        wanted = {name: arrays[name] + unsent[name] for name in self._start}
        encoded = self.encode(arrays | wanted, clients, rng)
        arrived = moved(self._start, self._decode(under(_PACKED, encoded)))
        unsent |= {name: wanted[name] - arrived[name] for name in wanted}
        return encoded

    def decode(self, replies: Replies) -> Replies:
        return self._with(replies, moved(self._start, self._decode(under(_PACKED, replies.arrays))))

    def screened(self, replies: Replies) -> Replies:
        """Checks the packed part, and puts weights of the right shape in its place."""
        self._check(under(_PACKED, replies.arrays))
        count = len(replies.clients)
        return self._with(replies, {n: w.expand(count, *w.shape) for n, w in self._start.items()})

    def _with(self, replies: Replies, weights: Tensors) -> Replies:
        rest = {n: v for n, v in replies.arrays.items() if not n.startswith(f"{_PACKED}/")}
        return replace(replies, arrays=rest | weights)


class TopK(Compressor):
    """The largest entries of the whole update, and their positions."""

    def __init__(self, start: Tensors, share: float) -> None:
        super().__init__(start)
        self._count = max(1, round(share * sum(self._sizes)))

    def _encode(self, steps: Tensor, rng: Stream) -> Tensors:
        # Two classes have equal and opposite updates. Rounded, they tie, and the first is kept.
        sizes = steps.abs().float().nan_to_num(torch.inf, torch.inf)  # a NaN must reach the server
        least = sizes.topk(self._count, sorted=False).values.amin(1, keepdim=True)
        above, level = sizes > least, sizes == least
        kept = above | level & (level.cumsum(1) <= self._count - above.sum(1, keepdim=True))
        places = kept.nonzero()[:, 1].view(len(steps), -1)
        return {"values": steps.gather(1, places), "places": places.int()}

    def _decode(self, packed: Tensors) -> Tensor:
        steps = self._like.new_zeros(len(packed["values"]), sum(self._sizes))
        return steps.scatter_(1, packed["places"].long(), packed["values"])

    def _check(self, packed: Tensors) -> None:
        values = self._like.new_empty(self._count)
        require_layout(packed, {"values": values, "places": values.new_empty(self._count).int()})
        if ((packed["places"] < 0) | (packed["places"] >= sum(self._sizes))).any():
            raise Refused("a position lies outside the model")


class Quantised(Compressor):
    """2^bits even levels over each tensor's range. Rounding at random keeps it unbiased.

    That can err by more than the update, and error feedback would then grow without bound. So under
    feedback it rounds to the nearest level, and levels are at most two mean deviations apart. With
    one bit, that is the scaled sign of Karimireddy et al. (2019).
    """

    def __init__(self, start: Tensors, bits: int, has_feedback: bool = False) -> None:
        super().__init__(start)
        self._has_feedback = has_feedback
        self._shifts, self._top = np.arange(bits, dtype=np.uint16), 2**bits - 1

    def _encode(self, steps: Tensor, rng: Stream) -> Tensors:
        ranges = torch.stack([self._range(part) for part in steps.split(self._sizes, 1)], 1)
        low, spacing = self._grid(ranges)
        exact = ((steps - low) / spacing).nan_to_num(0, 0, 0).double()
        offsets = 0.5 if self._has_feedback else rng.uniform(steps.shape[1:], exact)
        levels = (exact + offsets).floor().clamp(0, self._top)
        bits = levels.cpu().numpy().astype(np.uint16)[..., None] >> self._shifts & 1
        codes = np.packbits(bits.astype(bool).reshape(len(steps), -1), axis=1)
        return {"codes": torch.from_numpy(codes).to(steps.device), "ranges": ranges}

    def _decode(self, packed: Tensors) -> Tensor:
        count, width = sum(self._sizes), len(self._shifts)
        bits = np.unpackbits(packed["codes"].cpu().numpy(), axis=1, count=count * width)
        levels = (bits.reshape(-1, count, width) << self._shifts).sum(-1, dtype=np.int32)
        low, spacing = self._grid(packed["ranges"])
        return low + spacing * torch.from_numpy(levels).to(low)

    def _check(self, packed: Tensors) -> None:
        codes = torch.empty(-(-sum(self._sizes) * len(self._shifts) // 8), dtype=torch.uint8)
        ranges = self._like.new_empty(len(self._sizes), 2)
        require_layout(packed, {"codes": codes, "ranges": ranges})
        if not packed["ranges"].diff().isfinite().all():
            raise Refused("a range is infinitely wide")

    def _range(self, part: Tensor) -> Tensor:
        ends = torch.stack(part.aminmax(dim=1), 1)
        if not self._has_feedback:
            return ends
        mean = part.mean(1, keepdim=True)
        reach = self._top * (part - mean).abs().mean(1, keepdim=True)
        return ends.clamp(mean - reach, mean + reach)

    def _grid(self, ranges: Tensor) -> tuple[Tensor, Tensor]:
        sizes = ranges.new_tensor(self._sizes, dtype=torch.int64)
        low, high = ranges.repeat_interleave(sizes, 1, output_size=sum(self._sizes)).unbind(2)
        return low, (high - low) / self._top


class TopKKeys(Piece):
    share: Share
    error_feedback: bool

    def upload(self, start: Tensors) -> UploadTransform:
        return TopK(start, self.share)


class QuantisedKeys(Piece):
    bits: Annotated[Count, Field(le=16)]
    error_feedback: bool

    def upload(self, start: Tensors) -> UploadTransform:
        return Quantised(start, self.bits, self.error_feedback)
