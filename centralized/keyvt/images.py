"""Images as a model's processor takes them."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fedlab.errors import InputError, describe


def opened(source: Any) -> Image.Image:
    """Upright and in RGB, from a path, an image, or [height, width, 3] bytes."""
    if isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.shape[2:] == (3,):
        return Image.fromarray(source)
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise InputError(
            "An image should be a path, a PIL image or a uint8 array [height, width, 3], not this "
            f"{type(source).__name__}."
        )
    try:
        if isinstance(source, Image.Image):
            image = ImageOps.exif_transpose(source)
        else:
            with Image.open(Path(source).expanduser()) as file:
                image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # which convert would clip to white
            image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {source}: {describe(error)}") from None
