"""Recognises items that are sliding windows over one long sequence."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_DISTINCT = 4  # values in a shared part, or padding and blank margins would count


def overlap_of(items: NDArray[Any]) -> int:
    """Return how many later items share a part with each, given some consecutive ones."""
    if len(items) < 4:
        return 0
    for axis in range(1, items.ndim):
        windows = np.moveaxis(items, axis, 1)
        length = windows.shape[1]
        for stride in range(1, length):
            if np.array_equal(windows[0, stride], windows[1, 0]):
                shared = windows[1:, :-stride]
                is_varied = len(np.unique(shared)) >= _LEAST_DISTINCT
                # One shared step is how consecutive texts are cut, so that each has its target.
                if (
                    length - stride > 1
                    and is_varied
                    and np.array_equal(windows[:-1, stride:], shared)
                ):
                    return math.ceil(length / stride)
    return 0
