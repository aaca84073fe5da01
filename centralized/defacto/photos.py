"""An image that is read, masked and shrunk only when it is used, so that data can exceed memory."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO
from typing import Any

from PIL import Image

from centralized.defacto.masks import Pixels
from centralized.keyvt.images import opened
from fedlab.errors import InputError

FILL = (128, 128, 128)


@dataclass(frozen=True)
class Photo:
    """Two are equal if their pixels are, whatever their files are called."""

    source: Any = field(compare=False, repr=False)
    size: tuple[int, int]
    checksum: str

    @classmethod
    def of(cls, source: Any) -> "Photo":
        """Reads it once, so that a damaged file is found before any work."""
        if isinstance(source, cls):
            return source
        image = upright(source)
        return cls(source, image.size, hashlib.sha256(image.tobytes()).hexdigest()[:16])

    def size_within(self, side: int) -> tuple[int, int]:
        scale = min(1, side / max(self.size))
        return max(1, round(scale * self.size[0])), max(1, round(scale * self.size[1]))


def upright(source: Any) -> Image.Image:
    """A copy in RGB: of a path, an image, an array, or the content of a file."""
    if not isinstance(source, bytes):
        return opened(source)
    try:
        return opened(Image.open(BytesIO(source)))
    except (OSError, Image.DecompressionBombError):
        raise InputError("These bytes are no image that can be read.") from None


@lru_cache(maxsize=64)  # a step of training asks for each of its images many times
def rendered(photo: Photo, masks: tuple[Pixels, ...], side: int) -> Image.Image:
    """Masked first: shrinking would smear the evidence past the edge of its box."""
    image = upright(photo.source)
    for mask in masks:
        image.paste(FILL, mask)
    return image.resize(photo.size_within(side), Image.Resampling.BICUBIC)
