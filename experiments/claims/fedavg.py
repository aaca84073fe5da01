"""Claims about where FedAvg ends, on quadratic losses F_i with Hessians H_i and optima c_i."""

import numpy as np

from experiments.claims.convergence import distances, floor
from experiments.claims.shared import Sizes, slope
from fedlab.config.schema import Count, Seed
from fedlab.verify import Curves, Evidence, Planted, claim, main, quadratic


def _fixed_point(planted: Planted, steps: int) -> float:
    inputs, rate = [np.c_[x, np.ones(len(x))] for x in planted.x], 0.5 / planted.smoothness
    identity, optima = np.eye(len(planted.optimum)), map(np.linalg.lstsq, inputs, planted.y)
    pulls = [
        identity - np.linalg.matrix_power(identity - rate * 2 * x.T @ x / len(x), steps)
        for x in inputs
    ]
    end = np.linalg.solve(sum(pulls), sum(pull @ c[0] for pull, c in zip(pulls, optima)))
    return float(np.square(end - planted.optimum).sum())


@claim("theorem")
def floor_has_a_closed_form(seed: Seed = 0, steps: Count = 5) -> Evidence:
    """With K steps, FedAvg ends at (sum Q_i)^-1 sum Q_i c_i, for Q_i = I - (I - eta H_i)^K."""
    planted = quadratic(seed=seed)
    law = _fixed_point(planted, steps)
    ours, control = (floor(planted, f"train.epochs={k}") / law for k in (steps, steps + 1))
    return Evidence(
        "squared distance from the optimum, over the law's",
        *(ours, 1 - 1e-6, 1 + 1e-6, control),
        control_name="one more local step",
    )


@claim("theorem")
def floor_grows_with_heterogeneity(seed: Seed = 0, steps: Count = 5) -> Evidence:
    """As the clients' optima spread, the squared distance at which FedAvg ends grows in proportion
    to the heterogeneity zeta^2."""
    planted = [quadratic(spread=spread, seed=seed) for spread in (0.1, 1, 10)]
    zetas = [each.heterogeneity for each in planted]
    ours = [floor(each, f"train.epochs={steps}") for each in planted]
    return Evidence(
        "slope of the floor in zeta^2",
        *(
            slope(zetas, ours),
            0.999,
            1.001,
            slope(zetas, [floor(p, "", rounds=3) for p in planted]),
        ),
        control_name="three rounds of one step, whose error comes from the start",
        curves=Curves("heterogeneity", zetas, "squared distance", {"measured": ours}),
    )


@claim("empirical")
def floor_grows_with_local_steps(seed: Seed = 0, steps: Sizes = (2, 4, 8)) -> Evidence:
    """At a fixed rate, each doubling of the local steps at least doubles FedAvg's floor."""

    def growth(method: str) -> np.ndarray:
        ends = [floor(planted, f"method={method} train.epochs={k}", 0.2, 250) for k in steps]
        return np.exp(np.diff(np.log(np.maximum(ends, 1e-12))))

    planted = quadratic(seed=seed)
    return Evidence(
        "floor over that of half the steps",
        growth("fedavg"),
        low=2,
        control=growth("scaffold"),
        control_name="SCAFFOLD",
        at=steps[1:],
    )


@claim("empirical")
def noise_falls_with_the_cohort(seed: Seed = 0, cohorts: Sizes = (1, 2, 4, 8)) -> Evidence:
    """With m of many clients in a round, the mean squared distance to the optimum falls as 1/m."""

    def noise(cohort: int, clients: int) -> float:
        keys = f"fraction={cohort / clients} seed={seed}"
        return float(distances(quadratic(clients, seed=seed), keys, 0.4, 400)[50:].mean())

    ours, control = (
        [noise(m, 8 * max(cohorts)) for m in cohorts],
        [noise(1, 16 * m) for m in cohorts],
    )
    return Evidence(
        "slope of the noise in m",
        *(slope(cohorts, ours), -1.35, -0.8, slope(cohorts, control)),
        control_name="the population grows, and the cohort stays at one",
        curves=Curves(
            "m", cohorts, "mean squared distance", {"measured": ours, "control": control}
        ),
    )


if __name__ == "__main__":
    main(__file__)
