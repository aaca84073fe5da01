"""How a sample's shape is read as an image."""

from collections.abc import Sequence

_MOST_CHANNELS = 4


def channels_last(shape: Sequence[int]) -> bool:
    """Whether a sample is [height, width, channels], as image libraries save it."""
    return len(shape) == 3 and shape[2] <= _MOST_CHANNELS < shape[0]
