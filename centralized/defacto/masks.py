"""Where the random mask goes. It should differ from the evidence's mask only in what it hides."""

import math
from collections.abc import Iterator

import numpy as np

from centralized.defacto.boxes import Boxes, area, in_pixels, touches

Pixels = tuple[int, int, int, int]
_SHRINK, _STRETCHES = 0.8, (1, 1.5, 1 / 1.5, 2.5, 1 / 2.5, 5, 1 / 5)


def random_masks(
    size: tuple[int, int], evidence: Boxes, others: Boxes, rng: np.random.Generator
) -> list[Pixels]:
    """A mask for each box of the evidence and of its size, on a random one of `others`, or
    anywhere once those run out. Where there is no room it changes its shape, and then shrinks.
    """
    taken = sorted(map(in_pixels, evidence), key=area, reverse=True)
    targets = [in_pixels(others[n]) for n in rng.permutation(len(others))]
    for box in taken[:]:
        target = next((each for each in targets if not touches(each, taken)), None)
        aim = rng.random(2) * size if target is None else np.add(target[:2], target[2:]) / 2
        places = (_place(shape, aim, target, taken, size) for shape in _shapes(box, size))
        if mask := next(filter(None, places), None):
            taken.append(mask)
    return taken[len(evidence) :]


def _shapes(box: Pixels, size: tuple[int, int]) -> Iterator[tuple[int, int]]:
    width, height = float(box[2] - box[0]), float(box[3] - box[1])
    while max(width, height) > 0.5:
        for stretch in _STRETCHES:
            shape = max(1, round(width * stretch)), max(1, round(height / stretch))
            if shape[0] <= size[0] and shape[1] <= size[1]:
                yield shape
        width, height = width * math.sqrt(_SHRINK), height * math.sqrt(_SHRINK)


def _place(
    shape: tuple[int, int],
    aim: np.ndarray,
    target: Pixels | None,
    taken: list[Pixels],
    size: tuple[int, int],
) -> Pixels | None:
    """The free place nearest to `aim`. Along each axis it is centred there, or meets an edge."""
    walls, starts, blocked, costs = np.array(taken), [], [], []
    for axis, length in enumerate(shape):
        low, high, centred = walls[:, axis], walls[:, axis + 2], round(aim[axis] - length / 2)
        own = np.unique(np.r_[centred, low - length, high].clip(0, size[axis] - length))
        if target:
            own = own[(own < target[axis + 2]) & (own + length > target[axis])]
        starts.append(own)
        blocked.append((own[:, None] < high) & (own[:, None] + length > low))
        costs.append((own - centred) ** 2.0)
    cost = np.where(blocked[0] @ blocked[1].T, np.inf, costs[0][:, None] + costs[1])
    if not np.isfinite(cost).any():
        return None
    x, y = (int(own[n]) for own, n in zip(starts, np.unravel_index(cost.argmin(), cost.shape)))
    return x, y, x + shape[0], y + shape[1]
