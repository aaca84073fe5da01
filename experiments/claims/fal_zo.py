"""Claims about zeroth-order FAL."""

from dataclasses import replace

import numpy as np
import torch

from experiments.claims import logistic
from experiments.claims.logistic import INPUTS, STEP, Source
from experiments.claims.shared import Sizes, seeds, slope
from fedlab.checking.stability import train
from fedlab.config.schema import Count, NonNegative, Seed
from fedlab.rounds.federation import Federation
from fedlab.verify import Curves, Evidence, claim, main

_WEIGHTS = 2 * (INPUTS + 1)


def _estimates(method: str, seed: int, draws: int, keys: str = "") -> torch.Tensor:
    """Gradients read off one local step of `draws` clients that hold the same samples."""
    data = logistic.problem("synthetic", 5, seed, test=1)
    splits = {
        name: replace(
            s, x=s.x.repeat(draws, 1), y=s.y.repeat(draws), sizes=np.full(draws, len(s.y))
        )
        for name, s in data.splits.items()
    }
    data = replace(data, splits=splits, clients=[str(client) for client in range(draws)])
    federation = Federation.assemble(
        logistic.config(method, 0, seed, f"train.epochs=1 {keys}"), data=data
    )
    start = federation.strategy.model
    unsummed = replace(federation.server.training_request(1), averaged=None)
    replies, _ = federation.engine.exchange(unsummed)
    steps = [
        torch.cat([(w - r.arrays[name]).flatten(1) for name, w in start.items()], 1)
        for r in replies
    ]
    return torch.cat(steps) / STEP


@claim("theorem")
def variance_law(seed: Seed = 0, directions: Sizes = (1, 10, 100), draws: Count = 4000) -> Evidence:
    """Where the loss is smooth, the estimate from q directions has mean squared error
    (d - 1) / q times the squared gradient, for d weights."""
    gradient, measured, control = _estimates("fal", seed, 1), [], []
    for q in directions:
        estimates = _estimates("zo", seed, draws, f"method.directions={q}")
        law = (_WEIGHTS - 1) / q * gradient.square().sum()
        measured.append((estimates - gradient).square().sum(1).mean() / law)
        control.append((estimates / _WEIGHTS - gradient).square().sum(1).mean() / law)
    return Evidence(
        "mean squared error over the law's value",
        measured,
        low=0.9,
        high=1.1,
        control=control,
        control_name="the estimate without its factor d",
        at=[f"q={q}" for q in directions],
    )


@claim("empirical")
def stability(
    seed: Seed = 0, repeats: Count = 3, samples: Sizes = (25, 100, 400), data: Source = "synthetic"
) -> Evidence:
    """On a smooth loss, coupled zeroth-order runs are as stable as first-order ones: the distance's
    log-log slope in n lies in [-1.2, -0.8]."""
    lines = {
        name: [logistic.mean_distance(method, data, 0, n, seed, repeats) for n in samples]
        for name, method in (("zeroth order", "zo"), ("first order", "fal"))
    }
    lines["own directions"] = [
        logistic.uncoupled("zo", data, 0, n, seeds(seed, 1)[0]) for n in samples
    ]
    return Evidence(
        "slope of the distance in n",
        slope(samples, lines["zeroth order"]),
        low=-1.2,
        high=-0.8,
        control=slope(samples, lines["own directions"]),
        control_name="each run draws its own directions",
        curves=Curves("samples per client", samples, "distance", lines),
    )


@claim("observation")
def stability_under_attack(
    seed: Seed = 0,
    samples: Sizes = (25, 100, 400),
    radius: NonNegative = 0.1,
    data: Source = "synthetic",
) -> Evidence:
    """Under an attack the zeroth-order method is still gradient descent on a loss with kinks, so it
    has FAL's floor, raised by the noise of its estimates. It does not share the Moreau bound."""
    lines = {
        name: [logistic.mean_distance(method, data, radius, n, seed, 1) for n in samples]
        for name, method in (("zeroth order", "zo"), ("first order", "fal"))
    }
    return Evidence(
        "slope of the distance in n",
        slope(samples, list(lines.values())),
        at=list(lines),
        curves=Curves("samples per client", samples, "distance", lines),
    )


@claim("empirical")
def matches_first_order(
    seed: Seed = 0,
    repeats: Count = 3,
    size: Count = 200,
    radius: NonNegative = 0.05,
    data: Source = "synthetic",
) -> Evidence:
    """With no backward pass, the linear model's robust accuracy is within 2 points of FAL's."""

    def accuracy(method: str, keys: str = "") -> float:
        scoring = f"eval.attack.eps={radius} eval.attack.steps=3 {keys}"
        runs = (
            train(
                logistic.config(method, radius, each, scoring), logistic.problem(data, size, each)
            )
            for each in seeds(seed, repeats)
        )
        return 100 * float(np.mean([run.evaluate(1)[0]["robust_accuracy"] for run in runs]))

    first_order = accuracy("fal")
    return Evidence(
        f"robust accuracy minus FAL's {first_order:.1f}, in points",
        accuracy("zo") - first_order,
        low=-2,
        high=2,
        control=accuracy("zo", f"train.lr={STEP / _WEIGHTS} rounds=20") - first_order,
        control_name="the estimate without its factor d",
    )


if __name__ == "__main__":
    main(__file__)
