"""Random tensors from the counter-based streams of `bit_streams`."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedlab.core.bit_streams import BitStream


class Stream(BitStream):
    """One independent source of random tensors per client. Take a `child` for each purpose."""

    def uniform(self, shape: Sequence[int], like: Tensor, skip: int = 0) -> Tensor:
        """Uniform on (0, 1), with the same values in float32 and float64, after `skip` draws."""
        count, odd = math.prod(shape), skip % 2
        halves = self.bits((count + odd + 1) // 2, skip // 2).view(np.uint32)
        halves >>= np.uint32(9)  # 23 bits, so that k + 1/2 is exact in float32
        draws = torch.from_numpy(halves.view(np.int32)[:, odd : odd + count])
        draws = draws.to(like.device, like.dtype, non_blocking=True).add_(0.5).mul_(2.0**-23)
        return draws.reshape(len(draws), *shape)

    def normal(self, shape: Sequence[int], like: Tensor, skip: int = 0) -> Tensor:
        return self.uniform(shape, like, skip).mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2))
