"""Claims about two-phase gradient descent, on tasks with a planted subspace."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from centralized.multitask import SharedRepresentationRegressor
from centralized.multitask.data import planted_coefficients
from experiments.claims.shared import Sizes, configure, seeds, slope
from fedlab.checking.stability import carry_on, train
from fedlab.config.schema import Count, Positive, Seed
from fedlab.rounds.federation import Federation
from fedlab.tasks.lookup import load_data
from fedlab.verify import Curves, Evidence, claim, main

_B = "representation.weight"
_MOST_ITERATIONS = 400


def _keys(d: int, k: int, tasks: int, n: int, noise: float) -> str:
    data = (
        f"data.dimension={d} data.rank={k} data.samples={n} data.noise={noise} data.test_samples=1"
    )
    return f"method=multitask {data} clients={tasks} model.rank={k}"


def _factors(run: Federation) -> tuple[torch.Tensor, torch.Tensor]:
    return run.strategy.model[_B], run.strategy.state["heads"]


def _error(run: Federation, truth: np.ndarray | None = None) -> float:
    basis, heads = _factors(run)
    truth = planted_coefficients(run.setup.config) if truth is None else truth
    return float(np.square((heads @ basis).numpy() - truth).sum(1).mean())


def _iterations(run: Federation, truth: np.ndarray) -> int:
    for done in range(_MOST_ITERATIONS):
        run.train(done + 1)
        if _error(run, truth) < 1e-4:
            return done
    return _MOST_ITERATIONS


@cache
def _mean_error(keys: str, seed: int, repeats: int) -> float:
    return float(np.mean([_error(train(configure(keys, each))) for each in seeds(seed, repeats)]))


@claim("empirical")
def error_rate(
    seed: Seed = 0,
    repeats: Count = 3,
    d: Count = 100,
    k: Count = 4,
    tasks: Count = 20,
    n: Count = 200,
    noise: Positive = 0.5,
) -> Evidence:
    """As each of d, k, T and N is halved and doubled, the error stays within 0.8 to 1.7 times
    sigma^2 k (d + T - k) / (N T), the noise times the free parameters per sample."""
    base = {"d": d, "k": k, "T": tasks, "N": n}
    cases = {"base": base} | {
        f"{name}={size}": base | {name: size}
        for name, value in base.items()
        for size in (max(1, value // 2), 2 * value)
    }

    def reference(case: dict[str, int]) -> float:
        return noise**2 * case["k"] * (case["d"] + case["T"] - case["k"]) / (case["N"] * case["T"])

    def keys(case: dict[str, int]) -> str:
        return _keys(case["d"], case["k"], case["T"], case["N"], noise)

    full_rank = f"{keys(base)} data.rank={min(d, tasks)}"
    return Evidence(
        "error over the reference rate",
        [_mean_error(keys(case), seed, repeats) / reference(case) for case in cases.values()],
        low=0.8,
        high=1.7,
        control=_mean_error(full_rank, seed, 1) / reference(base),
        control_name="the tasks share no subspace of rank k",
        at=list(cases),
    )


@claim("theorem")
def local_least_squares(
    seed: Seed = 0,
    repeats: Count = 3,
    d: Count = 100,
    tasks: Count = 20,
    n: Count = 200,
    noise: Positive = 0.5,
) -> Evidence:
    """With a rank that leaves the tasks nothing to share, the method ends at each task's own least
    squares, whose expected error is sigma^2 d / (N - d - 1). At the true rank it does not."""
    if n < d + 4:
        raise ValueError(f"n must be at least {d + 4}, or the error has no variance")
    keys, law = _keys(d, 4, tasks, n, noise), noise**2 * d / (n - d - 1)
    unshared = f"{keys} model.rank={min(d, tasks)} method.start_scale=0.3 rounds=600"
    return Evidence(
        f"mean error over the law's {law:.3f}",
        _mean_error(unshared, seed, repeats) / law,
        low=0.9,
        high=1.1,
        control=_mean_error(keys, seed, repeats) / law,
        control_name="the true rank",
    )


@claim("empirical")
def slope_in_rank(
    seed: Seed = 0,
    repeats: Count = 3,
    ranks: Sizes = (2, 4, 8),
    d: Count = 100,
    tasks: Count = 20,
    n: Count = 200,
    noise: Positive = 0.5,
) -> Evidence:
    """The error grows like k and not like k^2, the earlier rate: its log-log slope is below 1.4."""
    errors = [_mean_error(_keys(d, k, tasks, n, noise), seed, repeats) for k in ranks]
    # With noise variance in proportion to k, the true rate is k^2, and the test must see that.
    squared = [
        _mean_error(_keys(d, k, tasks, n, noise * (k / max(ranks)) ** 0.5), seed, 1) for k in ranks
    ]
    return Evidence(
        "slope of the error in k",
        slope(ranks, errors),
        high=1.4,
        control=slope(ranks, squared),
        control_name="noise that grows with k, for a true rate of k^2",
        curves=Curves("rank", ranks, "error", {"measured": errors, "control": squared}),
    )


@claim("empirical")
def iterations_flat_in_dimension(
    seed: Seed = 0, repeats: Count = 3, dimensions: Sizes = (25, 50, 100, 200)
) -> Evidence:
    """Without noise and with N = 2d, the iterations to an error of 1e-4 do not grow with d: the
    most are at most twice the fewest."""

    def iterations(d: int, step: float, seed: int) -> int:
        config = configure(f"{_keys(d, 4, 20, 2 * d, 0)} method.step={step}", seed)
        return _iterations(Federation.assemble(config), planted_coefficients(config))

    ours = [
        np.mean([iterations(d, 0.3, each) for each in seeds(seed, repeats)]) for d in dimensions
    ]
    shrunk = [iterations(d, 0.3 * min(dimensions) / d, seed) for d in dimensions]
    if max(ours) >= _MOST_ITERATIONS:
        raise ValueError("the error did not reach 1e-4 within 400 iterations")
    return Evidence(
        "most iterations over fewest",
        max(ours) / min(ours),
        high=2,
        control=max(shrunk) / min(shrunk),
        control_name="a step that shrinks like 1/d (stopped at 400)",
        curves=Curves("dimension", dimensions, "iterations", {"measured": ours, "control": shrunk}),
    )


@claim("observation")
def iterations_against_conditioning(seed: Seed = 0, conditions: Sizes = (1, 2, 4)) -> Evidence:
    """The iterations to an error of 1e-4 do grow with the ratio of the truth's singular values."""
    config, counts = configure(_keys(50, 4, 20, 100, 0), seed), []
    data, (u, s, vt) = load_data(config), np.linalg.svd(planted_coefficients(config))
    shards = data.splits["train"]
    for condition in conditions:
        truth = u[:, :4] * s[:4] * np.geomspace(1, 1 / condition, 4) @ vt[:4]
        y = (shards.x * torch.from_numpy(truth).repeat_interleave(100, 0)).sum(1)
        changed = replace(data, splits=data.splits | {"train": replace(shards, y=y)})
        counts.append(_iterations(Federation.assemble(config, data=changed), truth))
    return Evidence("iterations", counts, at=[f"κ={condition}" for condition in conditions])


@claim("theorem")
def imbalance_identity(seed: Seed = 0, tasks: Count = 20) -> Evidence:
    """In phase I a step changes D = B^T B - W W^T only to second order:
    by eta^2 (G_B^T G_B - G_W G_W^T), for the two gradients."""
    run = train(configure(f"{_keys(30, 4, tasks, 60, 0.5)} rounds=20", seed))
    (basis, heads), shards = _factors(run), run.data.splits["train"]
    x, y = shards.x.unflatten(0, (tasks, -1)), shards.y.view(tasks, -1)
    g = torch.einsum("tnd,tn->td", x, torch.einsum("tnd,td->tn", x, heads @ basis) - y) / y.shape[1]
    slope_b, slope_w, step = heads.T @ g, g @ basis.T, 0.3 / run.strategy.state["sigma"]
    expected = (
        basis @ basis.T - heads.T @ heads + step**2 * (slope_b @ slope_b.T - slope_w.T @ slope_w)
    )
    new_basis, new_heads = _factors(carry_on(run, range(21, 22)))
    residuals = [
        float((b @ b.T - new_heads.T @ new_heads - expected).abs().max())
        for b in (new_basis, basis.lerp(new_basis, 1 / tasks))
    ]
    return Evidence(
        "largest residual",
        residuals[0],
        high=1e-12,
        control=residuals[1],
        control_name="B's gradient is averaged over clients, not summed",
    )


@claim("theorem")
def phase_two_balances(seed: Seed = 0, iterations: Count = 300) -> Evidence:
    """From a solution rescaled to (3B, W/3), phase II removes all but 1% of the imbalance."""
    keys = _keys(30, 4, 20, 60, 0)
    solution = train(configure(keys, seed)).snapshot()
    scales = {f"model/{_B}": 3, "server/heads": 1 / 3, "clients/0/head.weight": 1 / 3}
    left = []
    for phase_one in (0, 10**9):
        run = Federation.assemble(
            configure(f"{keys} method.step=0.03 method.phase_one={phase_one}", seed)
        )
        run.restore({name: value * scales.get(name, 1) for name, value in solution.items()})
        sizes = [run.train(r)["imbalance"] for r in range(202, 202 + iterations)]
        basis, heads = 3 * solution[f"model/{_B}"], solution["server/heads"] / 3
        left.append(sizes[-1] / float((basis @ basis.T - heads.T @ heads).norm()))
    return Evidence(
        "share of the imbalance left", left[0], high=0.01, control=left[1], control_name="phase I"
    )


@claim("theorem")
def transfer(seed: Seed = 0, n: Count = 20, draws: Count = 2000, noise: Positive = 0.5) -> Evidence:
    """A new task v, fitted on n Gaussian samples within the learnt subspace, has expected error
    b + (sigma^2 + b) k / (n - k - 2), where b is the squared part of v outside that subspace.
    Its intercept takes one of the degrees of freedom."""
    d, k, tasks, rng = 50, 4, 20, np.random.default_rng(seed)
    if n < k + 5:
        raise ValueError(f"n must be at least {k + 5}, or the error has no variance")
    run = Federation.assemble(configure(_keys(d, k, tasks, 100, noise), seed))
    shards, truth = run.data.splits["train"], planted_coefficients(run.setup.config)
    owners, v = np.repeat(np.arange(tasks), 100), truth.T @ rng.standard_normal(tasks)
    v /= np.linalg.norm(v)
    errors = []
    for targets in (rng.permutation(shards.y.numpy()), shards.y.numpy()):
        model = SharedRepresentationRegressor(k, random_state=seed).fit(
            shards.x.numpy(), targets, owners
        )
        for task in range(tasks, tasks + draws):
            x = rng.standard_normal((n, d))
            model.add_task(task, x, x @ v + noise * rng.standard_normal(n))
        errors.append(np.square(model.coef_[tasks:] - v).sum(1).mean())
    outside = 1 - np.square(np.linalg.qr(model.components_.T)[0].T @ v).sum()
    law = outside + (noise**2 + outside) * k / (n - k - 2)
    return Evidence(
        f"mean error over the law's {law:.3f}",
        errors[1] / law,
        low=0.9,
        high=1.1,
        control=errors[0] / law,
        control_name="a subspace learnt from shuffled targets",
    )


if __name__ == "__main__":
    main(__file__)
