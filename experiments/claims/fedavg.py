"""Claims about FedAvg: where it ends on quadratic losses F_i with Hessians H_i and optima c_i, and
how far attackers move it.
"""

import numpy as np
import torch

from experiments.claims import defences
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


@claim("theorem")
def attacks_shift_the_mean(seed: Seed = 0) -> Evidence:
    """If f of n equal clients attack, ALIE moves the mean to mu + (f / n) z sigma, and IPM to
    mu (n - f - epsilon f) / n."""

    def misses(more: str) -> list[float]:
        (alie, honest), (ipm, _) = (
            defences.first_round(f"faults.kind={kind} {more}", seed) for kind in ("alie", "ipm")
        )
        share, mean = defences.FAULTY / defences.CLIENTS, honest.mean(0)
        laws = mean + share * 1.5 * honest.std(0), mean * (1 - share - 2 * share)
        return [float((step - law).norm() / law.norm()) for step, law in zip((alie, ipm), laws)]

    return Evidence(
        "relative distance of the server's step from the law",
        misses(""),
        high=1e-9,
        control=misses("aggregator=median"),
        control_name="the median",
        at=["ALIE", "IPM"],
    )


@claim("theorem")
def defences_keep_their_bounds(seed: Seed = 0) -> Evidence:
    """Whatever f colluders send, a robust rule's squared distance from the honest mean is at most
    its kappa times the honest updates' variance."""
    trials, kappas = list(defences.attacks(seed)), defences.bounds()
    worst = [
        max(defences.error(rule.defended(rows, 0 * rows[0]), honest) for honest, rows in trials)
        for rule in map(defences.rule_of, kappas)
    ]
    plain = max(defences.error(rows.mean(0), honest) for honest, rows in trials)
    return Evidence(
        "largest squared distance over the variance",
        worst,
        high=list(kappas.values()),
        control=[plain] * len(kappas),
        control_name="the mean",
        at=list(kappas),
    )


@claim("theorem")
def clipping_bounds_a_replys_reach(seed: Seed = 0) -> Evidence:
    """In one step of centered clipping at the radius tau, f of n replies move the result by at most
    2 tau f / n."""

    def reach(radius: float) -> float:
        rule = defences.rule_of(f"centered_clipping aggregator.steps=1 aggregator.radius={radius}")
        pairs = (
            (
                rule.defended(each, honest[0])
                for each in (rows, torch.cat([honest[-defences.FAULTY :], honest]))
            )
            for honest, rows in defences.attacks(seed)
        )
        return max(float((attacked - clean).norm()) for attacked, clean in pairs)

    return Evidence(
        "largest move at tau = 1",
        reach(1),
        high=2 * defences.FAULTY / defences.CLIENTS,
        control=reach(3),
        control_name="tau = 3",
    )


if __name__ == "__main__":
    main(__file__)
