"""A claim about where FedNova ends."""

from experiments.claims.convergence import distances
from experiments.claims.shared import slope
from fedlab.config.schema import Seed
from fedlab.verify import Curves, Evidence, claim, main, quadratic


@claim("empirical")
def removes_the_bias_of_unequal_steps(seed: Seed = 0) -> Evidence:
    """With 1, 3 and 9 local steps, FedNova's squared distance from the optimum vanishes with the
    rate, as its square. FedAvg ends at the optimum of other shares, whatever the rate."""
    planted, rates = quadratic([8, 24, 72], dimension=2, seed=seed), (0.005, 0.02)
    ends = {
        method: [distances(planted, keys, rate, round(4 / rate))[-1] for rate in rates]
        for method in ("fednova", "fedavg")
        for keys in [f"method={method} train.batch_size=8 train.shuffle=false"]
    }
    return Evidence(
        "slope of the squared distance in the rate",
        slope(rates, ends["fednova"]),
        low=1.5,
        control=slope(rates, ends["fedavg"]),
        control_name="FedAvg",
        curves=Curves("rate times L", rates, "squared distance", ends),
    )


if __name__ == "__main__":
    main(__file__)
