"""Boxes (x1, y1, x2, y2), from the image's top left corner, and how well two sets agree."""

import math
from collections.abc import Sequence

Box = tuple[float, float, float, float]
Boxes = Sequence[Sequence[float]]
LEAST_IOU = 0.5  # a match has to exceed it


def area(box: Sequence[float]) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def shared_area(first: Sequence[float], second: Sequence[float]) -> float:
    return area([*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:])])


def iou(first: Sequence[float], second: Sequence[float]) -> float:
    shared = shared_area(first, second)
    return shared / (area(first) + area(second) - shared) if shared else 0.0


def in_pixels(box: Sequence[float]) -> tuple[int, int, int, int]:
    """Every pixel that the box reaches into."""
    return math.floor(box[0]), math.floor(box[1]), math.ceil(box[2]), math.ceil(box[3])


def touches(box: Sequence[float], others: Boxes) -> bool:
    """Whether it shares a pixel with any of them."""
    return any(shared_area(in_pixels(box), in_pixels(other)) for other in others)


def rescaled(box: Sequence[float], old: Sequence[float], new: Sequence[float]) -> Box:
    """From one width and height to another. IoU does not change by it."""
    x1, y1, x2, y2 = (value * new[n % 2] / old[n % 2] for n, value in enumerate(box))
    return x1, y1, x2, y2


def matches(cited: Boxes, wanted: Boxes, least: float = LEAST_IOU) -> list[float]:
    """In turn, each cited box takes the free one with the highest IoU, if that exceeds `least`.
    Gives those IoUs, and 0 for a box that takes none.
    """
    free, found = list(wanted), []
    for box in cited:
        overlaps = [iou(box, other) for other in free]
        best = max(overlaps, default=0.0)
        found.append(best if best > least else 0.0)
        if found[-1]:
            del free[overlaps.index(best)]
    return found


def agreement(cited: Boxes, wanted: Boxes, least: float = LEAST_IOU) -> float:
    """S(P, B) = (sum of matched IoUs) / max(|P|, |B|), so a spare box costs like a missed one."""
    return sum(matches(cited, wanted, least)) / max(len(cited), len(wanted), 1)
