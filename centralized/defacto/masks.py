"""Where the random mask goes. It should differ from the evidence's mask only in what it hides."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from centralized.defacto.boxes import Boxes, area, in_pixels, touches

Pixels = tuple[int, int, int, int]
Size = tuple[int, int]
_RANDOM_TRIES = 4
_CORNERS = ((0, 0), (1, 0), (0, 1), (1, 1))


def random_masks(
    size: Size, evidence: Boxes, others: Boxes, rng: np.random.Generator
) -> list[Pixels]:
    """Return the boxes of the evidence, moved off it. Return none if there is no room.

    Boxes that overlap or abut form a patch, and move as one. Patches stay apart, so both masks have
    the same number of patches, of the same shapes. Each goes onto a random one of `others`, or
    anywhere once those run out. Whether there is room does not depend on `rng`.
    """
    walls = tuple(map(in_pixels, evidence))
    if not (packed := _packed(size, walls)):
        return []
    tries = (_scattered(size, walls, others, rng) for _ in range(_RANDOM_TRIES))
    return next(filter(None, tries), list(packed))


def has_room(size: Size, evidence: Boxes) -> bool:
    """Return whether a mask of the evidence's shape fits beside the evidence."""
    return bool(_packed(size, tuple(map(in_pixels, evidence))))


def place(
    patch: Sequence[Pixels], aim: Any, target: Pixels | None, taken: Sequence[Pixels], size: Size
) -> list[Pixels]:
    """Return the patch at the free place nearest to `aim`, or nothing if there is none.

    Along each axis it is centred there, or meets an edge. Its outline must reach into `target`.
    """
    boxes, walls = np.array(patch), np.array(taken)
    boxes = boxes - np.tile(boxes[:, :2].min(0), 2)
    starts, blocked, costs = [], [], []
    for axis, length in enumerate(boxes[:, 2:].max(0)):
        # A box meets a wall, along this axis, if the patch starts strictly between these two.
        low = (walls[:, axis] - boxes[:, axis + 2, None]).ravel()
        high = (walls[:, axis + 2] - boxes[:, axis, None]).ravel()
        centred = round(aim[axis] - length / 2)
        own = np.unique(np.r_[centred, low, high].clip(0, size[axis] - length))
        if target:
            own = own[(own < target[axis + 2]) & (own + length > target[axis])]
        starts.append(own)
        blocked.append(((own[:, None] > low) & (own[:, None] < high)).astype(np.float32))
        costs.append((own - centred) ** 2.0)
    cost = np.where(blocked[0] @ blocked[1].T, np.inf, costs[0][:, None] + costs[1])
    if not np.isfinite(cost).any():
        return []
    x, y = (int(own[n]) for own, n in zip(starts, np.unravel_index(cost.argmin(), cost.shape)))
    return [(x1 + x, y1 + y, x2 + x, y2 + y) for x1, y1, x2, y2 in boxes.tolist()]


def aim_at(target: Pixels | None, size: Size, rng: np.random.Generator) -> NDArray[Any]:
    return rng.random(2) * size if target is None else np.add(target[:2], target[2:]) / 2


def _scattered(
    size: Size, evidence: Sequence[Pixels], others: Boxes, rng: np.random.Generator
) -> list[Pixels]:
    targets = [in_pixels(others[n]) for n in rng.permutation(len(others))]
    masks: list[Pixels] = []
    for patch in _patches(evidence):
        taken = [*evidence, *map(_grown, masks)]
        target = next((each for each in targets if not touches(each, [*evidence, *masks])), None)
        aim = aim_at(target, size, rng)
        if not (
            moved := place(patch, aim, target, taken, size) or place(patch, aim, None, taken, size)
        ):
            return []
        masks += moved
    return masks


@lru_cache(maxsize=4096)
def _packed(size: Size, evidence: tuple[Pixels, ...]) -> tuple[Pixels, ...]:
    """Push the patches into a corner, which leaves the most room for the next."""
    for corner in _CORNERS:
        masks: list[Pixels] = []
        for patch in _patches(evidence):
            taken = [*evidence, *map(_grown, masks)]
            if not (moved := place(patch, np.multiply(corner, size), None, taken, size)):
                break
            masks += moved
        else:
            return tuple(masks)
    return ()


def _patches(boxes: Sequence[Pixels]) -> Iterator[list[Pixels]]:
    """Yield each set of boxes that overlap or abut, that of the largest box first."""
    boxes = sorted(boxes, key=area, reverse=True)
    meet = [[touches(_grown(box), [other]) for other in boxes] for box in boxes]
    labels = connected_components(np.array(meet))[1] if len(boxes) > 1 else [0]
    for label in dict.fromkeys(labels):
        yield [box for box, own in zip(boxes, labels) if own == label]


def _grown(box: Pixels) -> Pixels:
    return box[0] - 1, box[1] - 1, box[2] + 1, box[3] + 1
