"""Claims about the exact Moreau method. The bounds and constants are ours, not the paper's."""

import numpy as np

from experiments.claims import logistic
from experiments.claims.logistic import CLIENTS, RHO, ROUNDS, Source
from experiments.claims.shared import Radii, Sizes, seeds, slope
from fedlab.config.schema import Count, Positive, Seed
from fedlab.verify import Curves, Evidence, claim, main
from fedlab.verify.stability import distance, train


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
    """On every run, replacing one of the m n samples moves the result by at most
    2 L (sum of alpha) / (rho m n). There is no floor."""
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
    """At every radius, the distance falls like 1/n: its log-log slope lies in [-1.2, -0.8]."""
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
    """The mean gap between test and training robust loss is at most L times the stability bound."""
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


if __name__ == "__main__":
    main(__file__)
