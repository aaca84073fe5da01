"""Claims about adversarial SGD. The bounds and their constants are ours, not the paper's."""

import math
from dataclasses import replace

import numpy as np

from experiments.claims import logistic
from experiments.claims.logistic import CLIENTS, INPUTS, LOCAL_STEPS, ROUNDS, STEP, Source
from experiments.claims.shared import Radii, Sizes, configure, rerun_from_the_same_start, seeds
from fedlab.checking.stability import distance, train
from fedlab.config.schema import Count, Positive, Seed
from fedlab.tasks.lookup import load_data
from fedlab.verify import Curves, Evidence, claim, main

# Samples per client at which the 1/n term has sunk well below the floor.
_MUCH_DATA = {"synthetic": 6400, "fashion_mnist": 1600}


@claim("theorem")
def coupling(seed: Seed = 0) -> Evidence:
    """Two runs on the same data that share their start, batches, attack noise and directions end
    at distance zero, for each of the three methods on a network."""
    methods, measured, control = ("fal", "fal_moreau", "fal_zo"), [], []
    for method in methods:
        keys = f"method={method} model=mlp data.max_train=100 rounds=2"
        first, again = (train(configure(keys, seed)) for _ in range(2))
        measured.append(distance(first, again))
        control.append(distance(first, rerun_from_the_same_start(first)))
    return Evidence(
        "distance between the runs",
        measured,
        high=0,
        control=control,
        control_name="the same start, with other draws",
        at=methods,
    )


@claim("theorem")
def stability_bound(
    seed: Seed = 0,
    repeats: Count = 3,
    samples: Sizes = (25, 200, 1600),
    radii: Radii = (0, 0.05, 0.1),
    data: Source = "synthetic",
) -> Evidence:
    """On a convex loss with step eta <= 1/beta, replacing one of the m n samples moves FAL's result
    by at most (2 L_z delta + 2 L / (m n)) times the sum of the steps, on average. It binds, and
    rejects the control, only at radius 0: under an attack its constant is far too large at these
    sizes.
    """
    cases = [(radius, n) for radius in radii for n in samples]
    first, measured, bounds, control = seeds(seed, repeats)[0], [], [], []
    for radius, n in cases:
        run = logistic.fitted("fal", data, radius, n, first)
        lipschitz = logistic.lipschitz(run.data, radius)
        if STEP * lipschitz**2 / 4 > 1:
            raise ValueError(f"at radius {radius} the step is above 1/beta, outside the theorem")
        # Every step moves v by at most eta L sqrt(2), which bounds |v|_1 along the way.
        largest_v = math.sqrt(2 * INPUTS) * (1 + ROUNDS * LOCAL_STEPS * STEP * lipschitz)
        in_the_input = math.sqrt(2 * INPUTS) + lipschitz * largest_v / 4
        bounds.append(
            (2 * in_the_input * radius + 2 * lipschitz / (CLIENTS * n))
            * ROUNDS
            * LOCAL_STEPS
            * STEP
        )
        measured.append(logistic.mean_distance("fal", data, radius, n, seed, repeats))
        control.append(
            distance(run, train(run.setup.config, logistic.with_one_client_relabelled(run.data)))
        )
    return Evidence(
        "distance after replacing one sample",
        measured,
        high=bounds,
        control=control,
        control_name="all labels of one client are flipped",
        at=[f"δ={radius} n={n}" for radius, n in cases],
    )


@claim("empirical")
def floor_grows_with_radius(
    seed: Seed = 0,
    repeats: Count = 2,
    size: Count | None = None,
    radius: Positive = 0.1,
    data: Source = "synthetic",
) -> Evidence:
    """With much data, FAL's instability is a floor set by the attack: at the full radius it is at
    least 5 times that without an attack, and it rises from 0 to half the radius to the full one."""
    radii, size = (0, radius / 2, radius), size or _MUCH_DATA[data]
    ours, moreau = (
        np.array([logistic.mean_distance(method, data, r, size, seed, repeats) for r in radii])
        for method in ("fal", "moreau")
    )

    def ratios(distances: np.ndarray) -> list[float]:
        return [
            distances[2] / distances[0],
            distances[1] / distances[0],
            distances[2] / distances[1],
        ]

    return Evidence(
        "ratio of distances",
        ratios(ours),
        low=[5, 1, 1],
        control=ratios(moreau),
        control_name="the exact Moreau method",
        at=["δ over 0", "δ/2 over 0", "δ over δ/2"],
        curves=Curves("radius", radii, "distance", {"FAL": ours, "exact Moreau": moreau}),
    )


@claim("empirical")
def floor_is_far_above_moreau(
    seed: Seed = 0,
    repeats: Count = 2,
    size: Count | None = None,
    radius: Positive = 0.1,
    data: Source = "synthetic",
) -> Evidence:
    """With much data and equal training budgets, one replaced sample moves FAL at least 8 times as
    far as it moves the exact Moreau method."""
    n = size or _MUCH_DATA[data]

    def ratio(radius: float) -> float:
        ours, moreau = (
            logistic.mean_distance(m, data, radius, n, seed, repeats) for m in ("fal", "moreau")
        )
        return ours / moreau

    runs = (logistic.fitted(m, data, radius, n, seeds(seed, 1)[0]) for m in ("fal", "moreau"))
    losses = " and ".join(f"{logistic.robust_loss(run, 'train', radius):.3f}" for run in runs)
    return Evidence(
        f"FAL's distance over Moreau's (training losses {losses})",
        ratio(radius),
        low=8,
        control=ratio(0),
        control_name="no attack",
    )


@claim("observation")
def convex_gap_against_radius(
    seed: Seed = 0,
    repeats: Count = 3,
    samples: Sizes = (25, 200, 1600),
    radii: Radii = (0, 0.05, 0.1),
    data: Source = "synthetic",
) -> Evidence:
    """The paper's message is that the generalisation gap grows with the radius. Its bound does. At
    our scale the gap itself need not, and in our runs it falls: the attack acts as an L1 penalty.
    """
    gaps = np.zeros((len(samples), len(radii)))
    for (i, j), _ in np.ndenumerate(gaps):
        for run in (
            logistic.fitted("fal", data, radii[j], samples[i], s) for s in seeds(seed, repeats)
        ):
            test, training = (
                logistic.robust_loss(run, split, radii[j]) for split in ("test", "train")
            )
            gaps[i, j] += (test - training) / repeats
    lines = {f"n={n}": row for n, row in zip(samples, gaps)}
    return Evidence(
        f"test minus training robust loss, n={samples[0]}",
        gaps[0],
        at=[f"δ={radius}" for radius in radii],
        curves=Curves("radius", radii, "gap", lines, logarithmic=False),
    )


@claim("observation")
def network_gap_against_radius(
    seed: Seed = 0, repeats: Count = 3, radii: Radii = (0, 0.05, 0.1), rounds: Count = 60
) -> Evidence:
    """The same message for an MLP on 300 digits, with one attack on training and test data. No
    bound covers networks. The Moreau method's gap is beside FAL's."""
    lines = {}
    for method in ("fal", "fal_moreau"):
        gaps = np.zeros(len(radii))
        for index, radius in enumerate(radii):
            for each in seeds(seed, repeats):
                keys = (
                    "clients=5 data.max_train=300 train.batch_size=20 train.lr=0.3 attack.steps=3"
                )
                config = configure(
                    f"method={method} {keys} rounds={rounds} attack.eps={radius}", each
                )
                data = load_data(config)
                data = replace(data, splits=data.splits | {"val": data.splits["train"]})
                scores, _ = train(config, data).evaluate(rounds)
                gaps[index] += (scores["val_robust_accuracy"] - scores["robust_accuracy"]) / repeats
        lines[method] = gaps
    return Evidence(
        "FAL's training minus test robust accuracy",
        lines["fal"],
        at=[f"δ={radius}" for radius in radii],
        curves=Curves("radius", radii, "gap", lines, logarithmic=False),
    )


if __name__ == "__main__":
    main(__file__)
