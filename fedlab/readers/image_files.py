"""One image, upright and in RGB, as a camera or a scanner saved it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fedlab.support.errors import InputError, describe

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")


@contextmanager
def reading(source: Any) -> Iterator[Image.Image]:
    """Open an image from a path, a file or bytes. Its pixels are read when they are used."""
    is_content = isinstance(source, bytes)
    try:
        file = Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
        with Image.open(BytesIO(source) if is_content else file) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        name = "in these bytes" if is_content else source
        raise InputError(f"Cannot read the image {name}: {describe(error)}") from None


def upright(image: Image.Image) -> Image.Image:
    """A copy. Grey of 16 bits, which a conversion would clip to white, becomes floats to 255."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        return Image.fromarray(np.asarray(image, np.float32) / 257)
    return image


def opened(source: Any) -> Image.Image:
    """A copy in RGB: of a path, a file's content, an image, or [height, width, 3] bytes."""
    if isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.shape[2:] == (3,):
        return Image.fromarray(source)
    if isinstance(source, Image.Image):
        return upright(source).convert("RGB")
    if not isinstance(source, str | os.PathLike | bytes):
        raise InputError(
            "An image should be a path, a PIL image or a uint8 array [height, width, 3], not this "
            f"{type(source).__name__}."
        )
    with reading(source) as image:
        return upright(image).convert("RGB")
