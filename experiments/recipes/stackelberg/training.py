"""One layer of tanh units under a linear head, trained from several starts side by side."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from centralized.stackelberg import StackelbergOptimizer, best_response
from experiments.recipes.searching import Axis, Point, widening_search
from experiments.recipes.stackelberg.tasks import Task, half_square
from fedlab.config.schema import Count, Positive, Section
from fedlab.core.randomness import Stream

Rates = tuple[float, float]  # the body's and the head's
SCORINGS = 15
OBJECTIVE, TEST, VALIDATION = range(3)  # the kinds of scores
_STEPS_PER_DECADE = 8  # rates are 10^(n / 8)
_COARSE = Axis(range(-28, 13, 8), below=range(-156, -28, 8), above=range(20, 101, 8))


class Training(Section):
    hidden: Count = 16
    ridge: Positive = 0.01
    steps: Count = 300
    batch_size: Count = 64
    tune_on: Literal["validation", "objective"] = "validation"
    tuning_repeats: Count = 4
    repeats: Count = 10


@dataclass(frozen=True)
class Arm:
    """`allows` says which exponents of the body's and the head's rate it may choose."""

    allows: Callable[[int, int], bool]
    alternating: bool = True
    base: type[torch.optim.Optimizer] = torch.optim.SGD
    exact_head: bool = False


SHARED, FASTER_HEAD = "One rate", "Faster head"
ARMS = {
    SHARED: Arm(lambda body, head: head == body),
    FASTER_HEAD: Arm(lambda body, head: head > body),
    "Faster body": Arm(lambda body, head: head < body),
    "One rate, at once, twice the steps": Arm(lambda body, head: head == body, alternating=False),
    "Adam, at once, twice the steps": Arm(lambda b, h: b == h, False, torch.optim.Adam),
    "Best response on each batch": Arm(lambda body, head: head == body, False, exact_head=True),
}


def first_weights(
    task: Task, hidden: int, seed: int, starts: Sequence[int]
) -> tuple[Tensor, Tensor]:
    rng, inputs = Stream.of(seed, clients=np.array(starts)), task.x.shape[1]
    body = rng.child("body").normal((inputs, hidden), task.x) / math.sqrt(inputs)
    return body, 0.01 * rng.child("head").normal((hidden, task.y.shape[1]), task.x)


def as_module(body: Tensor, head: Tensor, activation: type[nn.Module] = nn.Tanh) -> nn.Sequential:
    """One start's network, in float64."""
    first, last = (nn.Linear(len(w), w.shape[1], bias=False) for w in (body, head))
    first.weight.data, last.weight.data = (w.T.double().contiguous() for w in (body, head))
    return nn.Sequential(first, activation(), last)


def train(
    task: Task, arm: Arm, rates: Rates, options: Training, seed: int, starts: Sequence[int]
) -> Tensor:
    """Scores as [scorings, kinds, starts]. Every arm takes the same number of passes."""
    body, head = map(nn.Parameter, first_weights(task, options.hidden, seed, starts))
    optimizer = StackelbergOptimizer(
        [body],
        [head],
        arm.base,
        body_lr=rates[0],
        head_lr=rates[1] * (not arm.exact_head),
        alternating=arm.alternating,
    )
    steps = options.steps * (1 if arm.alternating or arm.exact_head else 2)
    draws = Stream.of(seed, clients=np.array(starts)).child("rows").bits(steps * options.batch_size)
    batches = torch.from_numpy((draws % len(task.x)).astype(np.int64)).split(options.batch_size, 1)

    def network(x: Tensor) -> Tensor:
        return (x @ body).tanh() @ head

    def penalty() -> Tensor:
        return options.ridge / 2 * head.square().sum((1, 2))

    def objective() -> Tensor:  # the starts share nothing, so the sum's gradient is each one's own
        (value := (half_square(network(x) - y) + penalty()).sum()).backward()
        return value

    scores, due = [], np.ceil(np.linspace(0, steps, SCORINGS + 1)[1:]).tolist()
    for step, rows in enumerate(batches, 1):
        x, y = task.x[rows], task.targets(rows, network)
        if (
            arm.exact_head
            and (features := (x @ body.detach()).tanh()).isfinite().all()
            and y.isfinite().all()
        ):
            head.data = torch.stack(
                [best_response(h, t, options.ridge).T for h, t in zip(features, y)]
            )
        optimizer.step(objective)
        if step in due:
            with torch.no_grad():
                scores += [task.scores(network, penalty())] * due.count(step)
            if not (scores[-1] < 1e6).any():
                break
    scores += scores[-1:] * (SCORINGS - len(scores))
    return torch.stack(scores).double().nan_to_num(math.inf, math.inf)


def tuned(
    task: Task, name: str, options: Training, seed: int, widen: bool = True
) -> dict[str, Any]:
    """Searches a coarse grid, and then climbs in ever finer steps, down to a factor of 1.33. The
    rates with the lowest mean validation loss, or objective if the task has no validation rows, are
    then scored from fresh starts.

    Both stages go on for as long as the best rates are at the edge of those tried. Without
    `widen`, the rates stay between 0.0001 and 32.
    """
    arm, tuning = ARMS[name], range(options.tuning_repeats)
    tried: dict[Point, float] = {}

    def rates(point: Point) -> Rates:
        return 10 ** (point[0] / _STEPS_PER_DECADE), 10 ** (point[1] / _STEPS_PER_DECADE)

    def loss(point: Point) -> float:
        if not arm.allows(*point) or not (widen or -32 <= min(point) <= max(point) <= 12):
            return math.inf
        if point not in tried:
            scores = train(task, arm, rates(point), options, seed, tuning)[-1]
            tried[point] = float(scores[VALIDATION if len(scores) > VALIDATION else 0].mean())
        return tried[point]

    def try_all(points: Iterable[Point]) -> Point:
        for point in points:
            loss(point)
        return min(tried, key=tried.__getitem__)

    widening_search(lambda points: map(loss, points), _COARSE, _COARSE)
    best = try_all([])
    for stride in (4, 2, 1):
        centre = None
        while best != centre:
            centre = best
            best = try_all(itertools.product(*((at - stride, at, at + stride) for at in centre)))
    fresh = range(options.tuning_repeats, options.tuning_repeats + options.repeats)
    return {
        "rates": rates(best),
        "scores": train(task, arm, rates(best), options, seed, fresh).numpy(),
        "tried": [(*rates(point), score) for point, score in tried.items()],
    }
