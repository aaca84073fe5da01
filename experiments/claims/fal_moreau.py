"""Claims about the exact Moreau method. The bounds and constants are ours, not the paper's."""

import numpy as np
import torch

from experiments.claims import logistic
from experiments.claims.logistic import CLIENTS, RHO, ROUNDS, Source
from experiments.claims.shared import Radii, Sizes, seeds, slope
from fedlab.checking.stability import distance, train
from fedlab.config.schema import Count, Positive, Seed
from fedlab.rounds.federation import Federation
from fedlab.verify import Curves, Evidence, claim, main


def _bound(lipschitz: float, samples: int) -> float:
    return 2 * lipschitz * ROUNDS / (RHO * CLIENTS * samples)


@claim("theorem")
def stability_bound(
    seed: Seed = 0,
    repeats: Count = 3,
    samples: Sizes = (25, 200, 1600),
    radii: Radii = (0, 0.05, 0.1),
    data: Source = "synthetic",
) -> Evidence:
    """With the exact solver (not solver=sgd), on every run, replacing one of the m n samples moves
    the result by at most 2 L (sum of alpha) / (rho m n). There is no floor.
    """
    cases, shares = [(radius, n) for radius in radii for n in samples], []
    for radius, n in cases:
        runs = {s: logistic.fitted("moreau", data, radius, n, s) for s in seeds(seed, repeats)}
        shares.append(
            max(
                logistic.coupled("moreau", data, radius, n, s)
                / _bound(logistic.lipschitz(run.data, radius), n)
                for s, run in runs.items()
            )
        )
    run = logistic.fitted("moreau", data, radii[0], max(samples), seeds(seed, 1)[0])
    other = train(run.setup.config, logistic.with_one_client_relabelled(run.data))
    return Evidence(
        "largest distance, as a share of the bound",
        shares,
        high=1,
        control=distance(run, other) / _bound(logistic.lipschitz(run.data, radii[0]), max(samples)),
        control_name="all labels of one client are flipped",
        at=[f"δ={radius} n={n}" for radius, n in cases],
    )


@claim("empirical")
def slope_in_samples(
    seed: Seed = 0,
    repeats: Count = 3,
    samples: Sizes = (25, 200, 1600),
    radii: Radii = (0, 0.05, 0.1),
    data: Source = "synthetic",
) -> Evidence:
    """With the exact solver, at every radius, the distance falls like 1/n: its log-log slope lies
    in [-1.2, -0.8].
    """
    moreau, sgd = (
        [
            [logistic.mean_distance(method, data, r, n, seed, repeats) for n in samples]
            for r in radii
        ]
        for method in ("moreau", "fal")
    )
    lines = {f"Moreau, δ={r}": line for r, line in zip(radii, moreau)}
    return Evidence(
        "slope of the distance in n",
        slope(samples, moreau),
        low=-1.2,
        high=-0.8,
        control=slope(samples, sgd),
        control_name="FAL by gradient descent",
        at=[f"δ={radius}" for radius in radii],
        curves=Curves(
            "samples per client", samples, "distance", lines | {f"FAL, δ={radii[-1]}": sgd[-1]}
        ),
    )


@claim("theorem")
def generalisation_bound(
    seed: Seed = 0, repeats: Count = 3, size: Count = 6400, radius: Positive = 0.1
) -> Evidence:
    """With the exact solver, the mean gap between test and training robust loss is at most L times
    the stability bound.
    """
    gaps, unfair, bounds = [], [], []
    for each in seeds(seed, repeats):
        data = logistic.problem("synthetic", size, each, test=2 * size)
        run = train(logistic.config("moreau", radius, each, "rounds=4"), data)
        test, lipschitz = (
            logistic.robust_loss(run, "test", radius),
            logistic.lipschitz(data, radius),
        )
        gaps.append(test - logistic.robust_loss(run, "train", radius))
        unfair.append(test - logistic.robust_loss(run, "train", 0))
        bounds.append(lipschitz * _bound(lipschitz, size) * 4 / ROUNDS)
    return Evidence(
        "absolute mean gap after 4 rounds",
        abs(np.mean(gaps)),
        high=np.mean(bounds),
        control=abs(np.mean(unfair)),
        control_name="the robust test loss against the clean training loss",
    )


@claim("theorem")
def inexact_solves(
    seed: Seed = 0, size: Count = 200, radius: Positive = 0.1, steps: Sizes = (1, 30)
) -> Evidence:
    """If every inner solve is off by at most e, the run ends within e times the sum of alpha of the
    exact run. So the stability bound gains 2 e (sum of alpha), which is a floor again."""
    data, rounds = logistic.problem("synthetic", size, seed), 5
    exact = logistic.config("moreau", radius, seed, f"rounds={rounds}")
    reference, measured, bounds = train(exact, data), [], []
    for count in steps:
        # From a fresh start at u, the SGD variant with alpha=1 is an inexact solve.
        keys = f"method.solver=sgd method.alpha=1 train.batch_size=null train.epochs={count}"
        run, probe = (
            Federation.assemble(c, data=data)
            for c in (logistic.config("moreau", radius, seed, keys), exact)
        )
        error = 0.0
        for server_round in range(1, rounds + 1):
            probe.strategy.start_from(run.strategy.model)
            ours, theirs = (_replies(each, server_round) for each in (run, probe))
            error = max(error, *(float((ours[client] - theirs[client]).norm()) for client in ours))
            run.train(server_round)
        measured.append(distance(run, reference))
        bounds.append(error * rounds)
    return Evidence(
        "distance from the exact run",
        measured,
        high=bounds,
        control=[measured[0]] * len(steps),
        control_name="the crudest solver's run, against each solver's error",
        at=[f"{count} steps" for count in steps],
    )


def _replies(run: Federation, server_round: int) -> dict[int, torch.Tensor]:
    stacks, _ = run.engine.exchange(run.server.training_request(server_round))
    return {
        int(client): torch.cat([weights[row].flatten() for weights in stack.arrays.values()])
        for stack in stacks
        for row, client in enumerate(stack.clients)
    }


if __name__ == "__main__":
    main(__file__)
