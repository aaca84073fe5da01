"""Input samples as small pictures."""

import io

from matplotlib.image import imsave
from torch import Tensor

from fedlab.support.images import channels_last


def sample_png(sample: Tensor, low: float, high: float) -> bytes:
    """Images in colour or grey; any other input as a strip of its values."""
    pixels = ((sample.cpu().double() - low) / ((high - low) or 1)).clamp(0, 1)
    if pixels.ndim == 3:
        pixels = pixels if channels_last(pixels.shape) else pixels.movedim(0, -1)
        pixels = pixels if pixels.shape[2] == 3 else pixels.mean(2)
    elif pixels.ndim != 2:
        pixels = pixels.reshape(1, -1)
    png = io.BytesIO()
    imsave(png, pixels.contiguous().numpy(), vmin=0, vmax=1, cmap="gray_r", format="png")
    return png.getvalue()
