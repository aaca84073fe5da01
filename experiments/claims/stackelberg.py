"""Claims about the Stackelberg objective, and about two-time-scale steps on it."""

import math
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from centralized.stackelberg import (
    StackelbergOptimizer,
    TwoTimeScaleLR,
    best_response,
    box,
    curvature_report,
    split_parameters,
)
from centralized.stackelberg.curvature import curvatures
from centralized.stackelberg.follower import head_loss
from centralized.stackelberg.schedules import Mode
from experiments.claims.shared import seeds, slope
from experiments.recipes.stackelberg import tasks
from experiments.recipes.stackelberg.training import as_module, first_weights
from fedlab.config.schema import Count, Seed
from fedlab.verify import Curves, Evidence, claim, main

_RIDGE = 0.01


def _diabetes(seed: int, hidden: int = 16) -> tuple[nn.Sequential, tuple[Tensor, Tensor]]:
    task = tasks.bundled(0)["diabetes, standardised"]
    body, head = first_weights(task, hidden, seed, [0])
    return as_module(body[0], head[0]), (task.x.double(), task.y.double())


def _objective(features: Tensor, head: Tensor, y: Tensor) -> Tensor:
    return head_loss(features @ head.T, y) + _RIDGE / 2 * head.square().sum()


@claim("theorem")
def envelope(seed: Seed = 0) -> Evidence:
    """The gradient of Phi is the body's plain gradient at the best response."""
    model, (x, y) = _diabetes(seed)
    body, rng = model.get_parameter("0.weight"), torch.Generator().manual_seed(seed)
    directions = torch.randn(8, *body.shape, generator=rng, dtype=torch.float64)

    def phi(weights: Tensor) -> Tensor:
        features = (x @ weights.detach().T).tanh()
        return _objective(features, best_response(features, y, _RIDGE), y)

    differences = (
        torch.stack([phi(body + 1e-5 * d) - phi(body - 1e-5 * d) for d in directions]) / 2e-5
    )

    def error(head: Tensor) -> float:
        (gradient,) = torch.autograd.grad(_objective(model[:2](x), head, y), body)
        return float(
            ((directions * gradient).sum((1, 2)) - differences).norm() / differences.norm()
        )

    return Evidence(
        "relative error against finite differences",
        error(best_response(model[:2](x), y, _RIDGE)),
        high=1e-6,
        control=error(torch.randn(1, len(body), generator=rng, dtype=torch.float64)),
        control_name="a random head",
    )


@claim("theorem")
def better_structure(seed: Seed = 0) -> Evidence:
    """f = (1 - M w)^2 / 2 + 0.05 w^2 + 0.05 M^2 is not convex, but on [0.2, 3] its Phi is
    strongly convex, with Phi'' >= 0.1.
    """
    one, points = (
        torch.ones(1, 1, dtype=torch.float64),
        np.random.default_rng(seed).uniform(0.2, 3, 12),
    )
    points.sort()
    reduced, joint = [], []
    for body in points:
        model = as_module(body * one, 0 * one, nn.Identity)
        reduced.append(curvature_report(model, model[2], (one, one), 0.1).stackelberg + 0.1)
        at_zero, names = curvatures(model, model[2], (one, one), 0.1)[0], ("body", "head")
        blocks = [[(at_zero.block(a, b) @ np.ones(1))[0] for b in names] for a in names]
        joint.append(np.linalg.eigvalsh(blocks + np.diag([0.1, 0]))[0])
    return Evidence(
        "least curvature",
        reduced,
        low=0.1,
        control=joint,
        control_name="f, at w = 0",
        at=[f"{m:.2f}" for m in points],
    )


def _descent(
    seed: int, runs: int, marks: list[int], rates: tuple[float, float], mode: Mode
) -> list[float]:
    """Mean (M - M*)^2 over runs side by side, with noise on the gradients."""
    body, head = (nn.Parameter(torch.full((runs,), start, dtype=torch.float64)) for start in (2, 0))
    optimizer = StackelbergOptimizer(
        [body], [head], body_lr=rates[0], head_lr=rates[1], project=(box(0.2, 3), box(-5, 5))
    )
    schedule, rng, errors = (
        TwoTimeScaleLR(optimizer, mode, 80),
        torch.Generator().manual_seed(seed),
        [],
    )

    @torch.no_grad()
    def gradients() -> None:
        noise, miss = 0.1 * torch.randn(2, runs, generator=rng), body * head - 1
        body.grad, head.grad = (
            miss * head + 0.1 * body + noise[0],
            miss * body + 0.1 * head + noise[1],
        )

    for step in range(1, marks[-1] + 1):
        optimizer.step(gradients)
        schedule.step()
        if step in marks:
            errors.append(float((body.detach() - math.sqrt(0.9)).square().mean()))
    return errors


@claim("empirical")
def converges_at_the_rate(seed: Seed = 0, steps: Count = 20_000, runs: Count = 500) -> Evidence:
    """On that problem, with noisy gradients and the strongly convex schedule, the body's mean
    squared error falls at least as fast as k^(-2/3).
    """
    marks = np.geomspace(steps / 20, steps, 6).round().astype(int).tolist()
    lines = {
        "two time scales": _descent(seed, runs, marks, (0.1, 80 ** (-2 / 3)), "strongly_convex"),
        "constant steps": _descent(seed, runs, marks, (0.02, 0.1), "constant"),
        "a frozen head": _descent(seed, runs, marks, (0.1, 0), "strongly_convex"),
    }
    ours, *others = slope(marks, list(lines.values()))
    return Evidence(
        "log-log slope",
        ours,
        high=-2 / 3,
        control=min(others),
        control_name="the better of constant steps and a frozen head",
        curves=Curves("step", marks, "mean squared error", lines),
    )


@claim("empirical")
def sharper_than_at_the_untrained_head(seed: Seed = 0, repeats: Count = 7) -> Evidence:
    """On the diabetes data, Phi is more sharply curved than the loss under the untrained head at
    every random start, and at least 3 times so at the median one. A few starts in 100 are below 3.
    """
    cases = map(_diabetes, seeds(seed, repeats))
    reports = [curvature_report(model, model[2], batch, _RIDGE) for model, batch in cases]
    untrained = [each.stackelberg / each.body_at_current_head for each in reports]
    best = [each.stackelberg / each.body_at_best_response for each in reports]
    return Evidence(
        "ratio of the largest eigenvalues",
        [min(untrained), np.median(untrained)],
        low=[1, 3],
        at=["least", "median"],
        control=[min(best), np.median(best)],
        control_name="against the loss under the best head",
    )


@claim("theorem")
def never_sharper_than_at_the_best_head(seed: Seed = 0) -> Evidence:
    """In no direction is Phi more sharply curved than the loss under the best head."""
    model, batch = _diabetes(seed, 4)
    current, best = curvatures(model, model[2], batch, _RIDGE)
    identity = np.eye(model.get_parameter("0.weight").numel())
    phi = best.of_phi() @ identity
    gaps = [
        np.linalg.eigvalsh(at.block("body", "body") @ identity - phi)[0] for at in (best, current)
    ]
    return Evidence(
        "least eigenvalue of f_MM - Hess Phi",
        gaps[0],
        low=-1e-9,
        control=gaps[1],
        control_name="under the untrained head",
    )


@claim("theorem")
def one_rate_at_once_is_sgd(seed: Seed = 0) -> Evidence:
    """With equal rates and no alternation, the steps are those of torch's SGD to the bit."""
    start, (x, y) = _diabetes(seed)

    def trained(alternating: bool | None) -> Tensor:
        model = deepcopy(start)
        optimizer: torch.optim.Optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        if alternating is not None:
            optimizer = StackelbergOptimizer(
                *split_parameters(model, model[2]),
                body_lr=0.1,
                head_lr=0.1,
                alternating=alternating,
                momentum=0.9,
            )

        def closure() -> float:
            optimizer.zero_grad()
            (loss := head_loss(model(x), y)).backward()
            return float(loss.detach())

        for _ in range(20):
            optimizer.step(closure)
        return nn.utils.parameters_to_vector(model.parameters()).detach()

    gaps = [float((trained(each) - trained(None)).abs().max()) for each in (False, True)]
    return Evidence(
        "largest difference", gaps[0], high=0, control=gaps[1], control_name="alternating"
    )


if __name__ == "__main__":
    main(__file__)
