"""An image that is read, masked and shrunk only when it is used, so that data can exceed memory."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from PIL import Image

from centralized.defacto.masks import Pixels
from fedlab.readers.image_files import opened

FILL = (128, 128, 128)
THUMBNAIL = 16  # pixels along each side


@dataclass(frozen=True)
class Photo:
    """Two are equal if their pixels are, whatever their files are called."""

    source: Any = field(compare=False, repr=False)
    size: tuple[int, int]
    checksum: str
    thumbnail: bytes = field(compare=False, repr=False)  # by which its copies are found

    @classmethod
    def of(cls, source: Any) -> "Photo":
        """Reads it once, so that a damaged file is found before any work."""
        if isinstance(source, cls):
            return source
        image = opened(source)
        small = image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR).tobytes()
        return cls(source, image.size, hashlib.sha256(image.tobytes()).hexdigest()[:16], small)

    def size_within(self, side: int) -> tuple[int, int]:
        scale = min(1, side / max(self.size))
        return max(1, round(scale * self.size[0])), max(1, round(scale * self.size[1]))


@lru_cache(maxsize=64)  # a step of training asks for each of its images many times
def rendered(photo: Photo, masks: tuple[Pixels, ...], side: int) -> Image.Image:
    """Masked first: shrinking would smear the evidence past the edge of its box."""
    image = opened(photo.source)
    for mask in masks:
        image.paste(FILL, mask)
    return image.resize(photo.size_within(side), Image.Resampling.BICUBIC)
