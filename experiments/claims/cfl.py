"""Claims about CFL's eigenproblem, its monitor, and its federated form."""

import numpy as np
from scipy import linalg, stats

from centralized.cfl import CausalFeatureLearner, CFLMonitor
from centralized.cfl.charts import limits_of
from centralized.cfl.moments import Array
from centralized.cfl.plant import Plant
from experiments.claims.shared import configure, seeds
from fedlab.checking.stability import train
from fedlab.config.schema import Count, Positive, Seed
from fedlab.verify import Evidence, claim, main

_SHIFTS = 3 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])


class _Planted:
    """Four of ten directions predict y. The two that predict best move between environments."""

    def __init__(self, seed: int, rows: int = 2000) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.environments = np.repeat(np.arange(len(_SHIFTS)), rows)
        z = rng.standard_normal((len(self.environments), 10))
        z[:, 2:4] += _SHIFTS[self.environments]
        turn = stats.ortho_group.rvs(10, random_state=rng)
        self.x, self.stable = z @ turn, turn[:2].T
        self.y = z[:, :4] * (1, 1, 2, 2) + rng.standard_normal((len(z), 4))

    def fit(self, invariance: float, components: int = 2) -> CausalFeatureLearner:
        learner = CausalFeatureLearner(components, n_lags=1, invariance=invariance, ridge=1e-12)
        return learner.fit(self.x, self.y, self.environments)

    def centred(self, values: Array) -> Array:
        blocks = np.split(values, len(_SHIFTS))
        return np.concatenate([block - block.mean(0) for block in blocks])

    def mean_variance(self, directions: Array) -> Array:
        """Return the variance of the features' means over the environments."""
        return np.var([block.mean(0) for block in np.split(self.x @ directions, len(_SHIFTS))], 0)

    def quotient(self, directions: Array, invariance: float) -> Array:
        """From the features themselves, and none of the learner's matrices."""
        features, y = self.centred(self.x @ directions), self.centred(self.y)
        explained = np.square(y @ np.linalg.lstsq(y, features)[0]).mean(0)
        return explained / (features.var(0) + invariance * self.mean_variance(directions))


@claim("theorem")
def top_direction_is_optimal(seed: Seed = 0, invariance: Positive = 10) -> Evidence:
    """No direction, random or near it, has a higher quotient than the first feature, whose own is
    its eigenvalue.
    """
    data = _Planted(seed, 400)
    learner = data.fit(invariance)
    best = learner.components_[:1].T
    nudges = data.rng.standard_normal((10, 1000)) * np.geomspace(1e-3, 100, 1000)
    rivals = data.quotient(np.hstack([best, best + nudges]), invariance).max()
    principal = np.linalg.eigh(np.cov(data.x.T))[1][:, -1:]
    return Evidence(
        "the highest quotient found / the claimed one",
        rivals / learner.eigenvalues_[0],
        low=1 - 1e-9,
        high=1 + 1e-9,
        control=rivals / data.quotient(principal, invariance),
        control_name="the leading principal component",
    )


@claim("theorem")
def no_invariance_is_cca(seed: Seed = 0) -> Evidence:
    """At invariance 0, eigenvalues are squared canonical correlations within environments."""
    data = _Planted(seed)
    angles = linalg.subspace_angles(data.centred(data.x), data.centred(data.y))
    gaps = [np.abs(data.fit(each, 4).eigenvalues_ - np.cos(angles[::-1]) ** 2) for each in (0, 10)]
    return Evidence(
        "largest difference",
        gaps[0].max(),
        high=1e-9,
        control=gaps[1].max(),
        control_name="invariance 10",
    )


@claim("theorem")
def means_are_bounded(seed: Seed = 0) -> Evidence:
    """The variance of a feature's mean over the environments is at most 1 / invariance."""
    data, strengths = _Planted(seed), np.array([1, 10, 100])
    spreads = [
        data.mean_variance(data.fit(each, 4).components_.T).max() for each in (0, *strengths)
    ]
    return Evidence(
        "invariance x variance of the means",
        strengths * spreads[1:],
        high=1,
        control=strengths * spreads[0],
        control_name="the features of invariance 0",
        at=strengths.tolist(),
    )


@claim("empirical")
def finds_the_stable_subspace(seed: Seed = 0, repeats: Count = 5) -> Evidence:
    """Two features span the two predictive directions whose means stay put, to within 6 degrees."""

    def angles(invariance: float) -> Array:
        cases = map(_Planted, seeds(seed, repeats))
        found = [linalg.subspace_angles(c.fit(invariance).components_.T, c.stable) for c in cases]
        return np.degrees(found).max(1)

    return Evidence(
        "largest angle, degrees", angles(10), high=6, control=angles(0), control_name="invariance 0"
    )


@claim("empirical")
def limits_hold_on_new_rows(seed: Seed = 0, repeats: Count = 10) -> Evidence:
    """Limits for 1% false alarms give under 2% on a new run, whether they are cross-validated or
    from a run of their own.
    """
    rates = []
    for each in seeds(seed, repeats):
        plant, rng = Plant.of(each), np.random.default_rng(each)
        training, other, new = (plant.run(rows, rng) for rows in (400, 1000, 2000))
        monitor = CFLMonitor().fit(training)
        rates.append([np.mean(monitor.predict(new) < 0)])
        rates[-1].append(np.mean(monitor.calibrate(other).predict(new) < 0))
        seen = monitor.read(training).values  # calibrate refuses these rows
        monitor.limits_ = limits_of({n: v[2:] for n, v in seen.items()}, monitor.alpha)
        rates[-1].append(np.mean(monitor.predict(new) < 0))
    *honest, tight = np.mean(rates, 0)
    return Evidence(
        "false-alarm rate",
        honest,
        high=0.02,
        control=tight,
        control_name="limits from the training run",
        at=["cross-validated", "calibrated"],
    )


@claim("theorem")
def federated_equals_pooled(seed: Seed = 0, sites: Count = 5) -> Evidence:
    """Sites that send their moments reach the features of one machine with all their rows."""
    run = train(configure(f"method=cfl_federated clients={sites}", seed))
    shards, weights = run.data.splits["train"], run.strategy.model["features.weight"].numpy()
    each = [own.numpy() for own in shards.x.split(shards.sizes.tolist())]
    runs = [np.vstack([own[0, :0:-1], own[:, 0]]) for own in each]  # the rows behind the windows
    x, labels = np.concatenate(runs), np.repeat(range(sites), [len(rows) for rows in runs])
    pooled, blind = (CausalFeatureLearner().fit(x, environments=e) for e in (labels, 0 * labels))
    return Evidence(
        "largest difference of a weight",
        np.abs(weights - pooled.components_).max(),
        high=1e-8,
        control=np.abs(weights - blind.components_).max(),
        control_name="all rows as one environment",
    )


if __name__ == "__main__":
    main(__file__)
