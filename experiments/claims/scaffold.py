"""A claim about where SCAFFOLD ends."""

from experiments.claims.convergence import floor
from fedlab.config.schema import Count, Seed
from fedlab.verify import Evidence, claim, logistic, main, quadratic


@claim("theorem")
def has_no_floor(seed: Seed = 0, steps: Count = 8) -> Evidence:
    """With several local steps on unlike clients, half of them in a round, SCAFFOLD still ends at
    the optimum."""
    planted, keys = [quadratic(seed=seed), logistic(seed=seed)], f"train.epochs={steps} seed={seed}"
    return Evidence(
        "squared distance from the optimum",
        [floor(each, f"method=scaffold fraction=0.5 {keys}", 0.3, 250) for each in planted],
        high=1e-12,
        control=[floor(each, keys, 0.3) for each in planted],
        control_name="FedAvg, even with all clients",
        at=["quadratic", "logistic"],
    )


if __name__ == "__main__":
    main(__file__)
