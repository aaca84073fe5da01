"""A few segmented test images, for a report that may show samples."""

import numpy as np
import torch

from fedlab.core.pictures import Masks, Picture
from fedlab.scoring.measure import Measure, Reports, Rows, Seen, as_rows
from fedlab.support.images import channels_last

_SHOWN, _LONGEST_SIDE = 5, 96


class Examples(Measure):
    """A row is one pixel's (grey value, true class, predicted class), of a client's first image."""

    columns, stays_on_nodes = 3, True

    def __init__(self, sides: tuple[int, ...], classes: int) -> None:
        self._sides, self._classes = sides, classes
        self._stride = -(-max(sides) // _LONGEST_SIDE)

    def take(self, seen: Seen) -> Rows:
        image, y, logits = seen.batch.x[0, 0], seen.y[0], seen.logits[0]
        image = image.movedim(-1, 0) if channels_last(image.shape) else image
        if y.ndim > 1:  # of labels that overlap, the last is drawn
            numbers = torch.arange(1, y.shape[1] + 1, device=y.device)
            y, said = (((each > 0) * numbers).amax(1) for each in (y, logits))
        else:
            said = logits.argmax(1)
        maps = (each.reshape(-1, *self._sides).double().mean(0) for each in (image, y, said))
        return as_rows(*(each[:: self._stride, :: self._stride] for each in maps))

    def rows(self, taken: list[Rows]) -> Rows:
        return taken[0]

    def pictures(self, reports: Reports) -> dict[str, Picture]:
        firsts = [rows.T for _, rows in sorted(reports.by_client.items())[:_SHOWN]]
        sides = (-(-side // self._stride) for side in self._sides)
        return {"Test images": Masks(np.reshape(firsts, (len(firsts), 3, *sides)), self._classes)}
