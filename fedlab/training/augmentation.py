"""Random crops and flips of a whole stack's images, as one gather."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.config.schema import Augment
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError
from fedlab.support.images import channels_last
from fedlab.training.cohort import Batch


@dataclass(frozen=True)
class Augmentation:
    keys: Augment
    sides: tuple[int, ...]  # an image's height and width
    moves_targets: bool

    @classmethod
    def of(
        cls, keys: Augment, shape: tuple[int, ...], layout: SampleLayout
    ) -> "Augmentation | None":
        if not (keys.crop or keys.flip):
            return None
        if len(shape) not in (2, 3):
            raise InputError(
                f"augment.crop and augment.flip are for images, and a sample has shape {shape}."
            )
        sides = shape[:2] if channels_last(shape) else shape[-2:]
        may_be_places = layout.kind == "any" or layout.task == "multi_regression"
        if may_be_places or layout.positions not in ((), sides):
            raise InputError(
                "augment.crop and augment.flip cannot tell how these targets move with their "
                "image. Transform both in your Dataset."
            )
        if keys.crop >= min(sides):
            raise InputError(f"augment.crop={keys.crop} should be below an image's sides, {sides}.")
        return cls(keys, sides, bool(layout.positions))

    def __call__(self, batch: Batch) -> Batch:
        """Shift each image by up to `crop` pixels, filling in zeros, and mirror half of them."""
        (height, width), pad, x = self.sides, self.keys.crop, batch.x
        draws = batch.rng.child("augment").uniform((x.shape[1], 3), x)[..., None]
        top, left = (draws[:, :, :2] * (2 * pad + 1)).long().unbind(2)
        rows = top + torch.arange(height, device=x.device)
        columns = left + torch.arange(width, device=x.device)
        if self.keys.flip:
            columns = torch.where(draws[:, :, 2] < 0.5, columns.flip(-1), columns)
        places = (rows[..., None] * (width + 2 * pad) + columns[:, :, None]).flatten(2)[:, :, None]

        def moved(images: Tensor) -> Tensor:
            maps = images.reshape(*images.shape[:2], -1, height, width)
            padded = F.pad(maps, (pad,) * 4).flatten(3)
            return padded.gather(3, places.expand(-1, -1, maps.shape[2], -1)).view(images.shape)

        is_last = channels_last(x.shape[2:])
        x = moved(x.movedim(-1, 2)).movedim(2, -1) if is_last else moved(x)
        return replace(batch, x=x, y=moved(batch.y) if self.moves_targets else batch.y)
