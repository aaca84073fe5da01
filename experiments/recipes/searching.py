"""A grid search that widens until its best point lies inside the grid."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

Point = tuple[Any, ...]  # a value from each axis
_MOST_STEPS = 8  # beyond each end of a geometric axis


class Axis(NamedTuple):
    """The values of one tuned setting, each list in rising order.

    The search tries all of `start`. It takes values from `below` and `above`, the nearest first,
    only while its best point is at that end.
    """

    start: Sequence[Any]
    below: Sequence[Any] = ()
    above: Sequence[Any] = ()


class Search(NamedTuple):
    best: Point
    losses: dict[Point, float]  # of every point tried, in that order
    unfinished: bool  # the best point is at an end that was widened until no value was left


def geometric(values: Iterable[float]) -> Axis:
    """Return an axis of positive values, such as rates, that goes on by the ratio at each end.

    That ratio is at least 2. A single value is the user's choice, and is not widened.
    """
    start, steps = sorted(set(values)), range(1, _MOST_STEPS + 1)
    if len(start) == 1:
        return Axis(start)
    down, up = max(2, start[1] / start[0]), max(2, start[-1] / start[-2])
    return Axis(
        start, [start[0] / down**n for n in steps][::-1], [start[-1] * up**n for n in steps]
    )


def widening_search(losses_of: Callable[[list[Point]], Iterable[float]], *axes: Axis) -> Search:
    """Return the point of the grid with the lowest loss.

    `losses_of` gets all the new points of a round at once, so that it can run them in parallel.
    A tie goes to the point that was tried first. While no loss is finite, as when every rate
    diverges, the grid widens downwards.
    """
    ladders = [[*axis.below, *axis.start, *axis.above] for axis in axes]
    first = [range(len(axis.below), len(axis.below) + len(axis.start)) for axis in axes]
    spans, losses = first, dict[Point, float]()
    while True:
        grid = itertools.product(*([own[n] for n in span] for own, span in zip(ladders, spans)))
        if not (new := [point for point in grid if point not in losses]):
            break
        for point, loss in zip(new, losses_of(new), strict=True):
            losses[point] = math.inf if math.isnan(loss) else float(loss)
        best = min(losses, key=losses.__getitem__)
        places = [own.index(value) for own, value in zip(ladders, best)]
        if losses[best] == math.inf:
            places = [span.start for span in spans]
        spans = [
            range(max(0, min(span.start, at - 1)), min(len(own), max(span.stop, at + 2)))
            for own, span, at in zip(ladders, spans, places)
        ]
    unfinished = any(
        at in (0, len(own) - 1) and at not in span for own, span, at in zip(ladders, first, places)
    )
    return Search(best, losses, unfinished)
