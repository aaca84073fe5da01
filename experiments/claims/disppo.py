"""Claims about the quantile critic's targets and loss, and about training on the planted tasks."""

import copy
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from centralized.disppo import (
    DisPPOConfig,
    DisPPOTrainer,
    gae,
    lambda_targets,
    project_quantiles,
    quantile_huber_loss,
)
from centralized.disppo.evaluation import evaluation_of
from experiments.recipes.disppo import planted
from fedlab.config.schema import Count, Seed
from fedlab.verify import Evidence, claim, main

_HORIZON, _WIDTH, _QUANTILES, _LAMBDA = 4, 2, 8, 0.8


@dataclass
class _Chain:
    """The states under a fixed policy. A move to a column past the last state ends the episode."""

    chances: Any  # [from, to]
    rewards: Any

    @classmethod
    def episodic(cls, rng: np.random.Generator) -> "_Chain":
        """As in a completion, each move leads one layer on."""
        layer = np.arange((_HORIZON + 1) * _WIDTH) // _WIDTH
        allowed = layer[:-_WIDTH, None] + 1 == layer
        return cls.over(allowed, rng)

    @classmethod
    def endless(cls, rng: np.random.Generator) -> "_Chain":
        return cls.over(np.ones((_WIDTH, _WIDTH), bool), rng)

    @classmethod
    def over(cls, allowed: Any, rng: np.random.Generator) -> "_Chain":
        weights = allowed * rng.uniform(0.05, 1, allowed.shape)
        return cls(weights / weights.sum(1, keepdims=True), rng.normal(size=allowed.shape))

    @cached_property
    def paths(self) -> tuple[Tensor, ...]:
        """Every path of _HORIZON + 1 moves: its states, rewards, mask and chance."""
        count = len(self.chances)
        found = [([state], 1.0) for state in range(count)]
        for _ in range(_HORIZON + 1):
            found = [
                ([*path, onward], chance * share)
                for path, chance in found
                for onward, share in (
                    enumerate(self.chances[path[-1]]) if path[-1] < count else [(path[-1], 1)]
                )
                if share
            ]
        visited = np.array([path for path, _ in found])
        states, chances = np.minimum(visited[:, :-1], count - 1), np.array([c for _, c in found])
        parts = (states, self.rewards[states, visited[:, 1:]], visited[:, :-1] < count, chances)
        return tuple(map(torch.from_numpy, parts))

    def targets(self, theta: Tensor, gamma: float, target: Any) -> tuple[Tensor, Tensor]:
        """For each path, all first targets that the library can draw, and their weights.

        A draw stops after n moves and picks quantile k. The last n takes the rest of the weight,
        which in an episode changes nothing.
        """
        states, rewards, mask, _ = self.paths
        of = partial(lambda_targets, rewards, theta[states], mask, gamma=gamma, lam=_LAMBDA)
        if target == "average":
            found = of(target=target)[:, 0]
            return found, torch.full_like(found, 1 / _QUANTILES)
        atoms, weights = [], []
        for n in range(_HORIZON):
            draws = torch.zeros(*mask.shape, 2, _QUANTILES)
            draws[:, n, 0], draws[:, :, 1] = 0.999, (torch.arange(_QUANTILES) + 0.5) / _QUANTILES
            atoms.append(of(target=target, draws=draws)[:, 0])
            stops = 1 - _LAMBDA * (n < _HORIZON - 1)
            weights.append(torch.full_like(atoms[-1], stops * _LAMBDA**n / _QUANTILES))
        return torch.cat(atoms, 1), torch.cat(weights, 1)

    def sweep(self, theta: Tensor, gamma: float, target: str = "sample") -> Tensor:
        """The operator and then the projection, at all states."""
        (atoms, weights), (states, _, _, chances) = self.targets(theta, gamma, target), self.paths
        begins = states[:, 0] == torch.arange(len(theta))[:, None]
        own = (begins[..., None] * chances[:, None] * weights).flatten(1)
        return project_quantiles(atoms.flatten().expand_as(own), _QUANTILES, own)

    def start(self, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(rng.normal(size=(len(self.chances), _QUANTILES))).sort().values


def _distance(first: Tensor, second: Tensor) -> float:
    """W-infinity, at the worst state."""
    return float((first.sort().values - second.sort().values).abs().max())


@claim("theorem")
def projected_operator_contracts(seed: Seed = 0, trials: Count = 12) -> Evidence:
    """By exact enumeration, the lambda-return operator and the projection shrink W-infinity by
    gamma = 0.9, in episodes and in an endless chain. Averaged targets keep the scalar factor,
    gamma (1 - lam) / (1 - gamma lam), which sampled ones do not.
    """
    rng, gamma = np.random.default_rng(seed), 0.9

    def worst(build: Any, target: str) -> float:
        ratios = []
        for trial in range(trials):
            one = (chain := build(rng)).start(rng)
            other = one + 0.01 if trial % 2 else chain.start(rng)  # a small shift is the hardest
            after = (chain.sweep(each, gamma, target) for each in (one, other))
            ratios.append(_distance(*after) / _distance(one, other))
        return max(ratios)

    sampled = [worst(build, "sample") for build in (_Chain.episodic, _Chain.endless)]
    return Evidence(
        "worst ratio of distances",
        [*sampled, worst(_Chain.episodic, "average")],
        high=np.array([gamma, gamma, gamma * (1 - _LAMBDA) / (1 - gamma * _LAMBDA)]) + 1e-9,
        control=[*sampled, sampled[0]],
        control_name="sampled targets against the scalar factor",
        at=["sample, episodes", "sample, endless", "average, episodes"],
    )


@claim("theorem")
def undiscounted_episodes_settle(seed: Seed = 0) -> Evidence:
    """At gamma = 1 one sweep need not shrink the distance. Still, in episodes of H moves any two
    starts agree exactly after H sweeps.
    """
    rng = np.random.default_rng(seed)

    def left(chain: _Chain, shifted: bool) -> float:
        one = chain.start(rng)
        other = one + 1 if shifted else chain.start(rng)
        for _ in range(_HORIZON):
            one, other = chain.sweep(one, 1), chain.sweep(other, 1)
        return _distance(one, other)

    return Evidence(
        "distance after H sweeps",
        [left(_Chain.episodic(rng), shifted) for shifted in (False, True)],
        high=0,
        control=left(_Chain.endless(rng), True),
        control_name="an endless chain",
        at=["two random starts", "a shift by 1"],
    )


@claim("theorem")
def projection_needs_the_largest_gap(seed: Seed = 0, trials: Count = 50) -> Evidence:
    """The projection never expands W-infinity. It can expand W1: with one quantile, coins with the
    chances 0.49 and 0.51 are 0.02 apart, and their projections 1.
    """
    rng, ratios = np.random.default_rng(seed), []
    for count, _ in product((1, 3, 32), range(trials)):
        one, other = torch.from_numpy(rng.normal(size=(2, 7)))
        after = (project_quantiles(atoms, count) for atoms in (one, other))
        ratios.append(_distance(*after) / _distance(one, other))
    coins = torch.tensor([[0.51, 0.49], [0.49, 0.51]])
    projected = project_quantiles(torch.tensor([[0.0, 1.0]] * 2), 1, coins)
    return Evidence(
        "ratio of distances",
        max(ratios),
        high=1,
        control=float((projected.diff(dim=0) / coins[:, 1].diff()).abs()),
        control_name="W1, of the two coins",
    )


@claim("theorem")
def loss_finds_the_quantiles() -> Evidence:
    """For a 0/1 return with the chance 0.1, the mean of the 32 outputs that minimise the loss is
    within 1/64 of 0.1, at kappa = 0 and at the default. At 0 they are the true quantiles.
    """
    returns = (torch.arange(10) == 0).double()

    def minimiser(kappa: float) -> Tensor:
        low, high = torch.full((32,), -1.0).double(), torch.full((32,), 2.0).double()
        for _ in range(40):  # by bisection, as the loss is a sum of convex terms of one output
            middle = ((low + high) / 2).requires_grad_()
            (slope,) = torch.autograd.grad(quantile_huber_loss(middle, returns, kappa), middle)
            low, high = (
                low.where(slope > 0, middle.detach()),
                high.where(slope <= 0, middle.detach()),
            )
        return low

    def errors(*kappas: float) -> list[float]:
        exact, default = map(minimiser, kappas)
        off = _distance(exact, (torch.arange(32) >= 29).double())
        return [off, abs(float(exact.mean()) - 0.1), abs(float(default.mean()) - 0.1)]

    return Evidence(
        "error",
        errors(0, DisPPOConfig().kappa),
        high=[1e-9, 1 / 64, 1 / 64],
        control=errors(1, 1),
        control_name="the customary kappa = 1",
        at=["quantiles at kappa = 0", "V at kappa = 0", "V at the default"],
    )


@claim("theorem")
def targets_agree_with_the_advantage(seed: Seed = 0) -> Evidence:
    """The expectation of a token's targets is its advantage, before whitening, plus its value."""
    theta = (chain := _Chain.episodic(rng := np.random.default_rng(seed))).start(rng)
    states, rewards, mask, _ = chain.paths

    def gap(target: str, shift: int = 0) -> float:
        values = theta[states].mean(-1).roll(-shift, 1)
        scalar = gae(rewards, values, mask, gamma=0.9, lam=_LAMBDA) + values
        atoms, weights = chain.targets(theta, 0.9, target)
        return float(((atoms * weights).sum(1) - scalar[:, 0]).abs().max())

    kinds = ("sample", "average")
    return Evidence(
        "largest difference",
        [gap(kind) for kind in kinds],
        high=1e-12,
        control=min(gap(kind, 1) for kind in kinds),
        control_name="values shifted by one token",
        at=kinds,
    )


def _coin(completions: list[Any], **_: Any) -> list[float]:
    return torch.randint(2, (len(completions),)).tolist()


@cache
def _start(seed: int) -> Any:
    return planted.sloppy_start(planted.reversals(seed)[0], seed)


@cache
def _pass_at_1(arm: str, seed: int, steps: int) -> float:
    policy = copy.deepcopy(_start(seed))
    train, test = ([each.row(policy) for each in side] for side in planted.reversals(seed))
    if arm != "start":
        own = {"critic": "scalar" if arm == "scalar" else "quantile", "steps": steps, "seed": seed}
        reward: Any = _coin if arm == "coin" else planted.is_reversed
        with tempfile.TemporaryDirectory() as out:
            DisPPOTrainer(
                policy, None, reward, train, DisPPOConfig(**planted.SETTINGS | own)
            ).train(out)
    sampling = {"max_tokens": planted.LENGTH + 1, "batch_size": 256, "seed": seed}
    return evaluation_of(policy, test, planted.is_reversed, 16, **sampling).pass_at(1)


def _gaps(first: str, second: str, seeds: range, steps: int) -> list[float]:
    return [_pass_at_1(first, seed, steps) - _pass_at_1(second, seed, steps) for seed in seeds]


@claim("empirical")
def gains_over_its_start(seed: Seed = 0, repeats: Count = 3, steps: Count = 70) -> Evidence:
    """At reversing unseen numbers, each seed's pass@1 rises by at least 0.2."""
    seeds = range(seed, seed + repeats)
    return Evidence(
        "gain in pass@1",
        _gaps("quantile", "start", seeds, steps),
        low=0.2,
        control=_gaps("coin", "start", seeds[:1], steps),
        control_name="rewards by a coin, at the first seed",
        at=seeds,
    )


@claim("empirical")
def keeps_up_with_scalar_ppo(seed: Seed = 0, repeats: Count = 3, steps: Count = 70) -> Evidence:
    """In the same runs, pass@1 is on average at most 0.05 below scalar PPO's."""
    seeds = range(seed, seed + repeats)
    return Evidence(
        "pass@1 minus scalar PPO's",
        np.mean(_gaps("quantile", "scalar", seeds, steps)),
        low=-0.05,
        control=np.mean(_gaps("start", "scalar", seeds, steps)),
        control_name="the start",
    )


@claim("empirical")
def recovers_two_peaks(seed: Seed = 0, repeats: Count = 3) -> Evidence:
    """One prompt always earns 0.5, and another 0 or 1 by a fair coin. At each seed the critic
    learns both laws to 0.1 in W1.
    """
    seeds = range(seed, seed + repeats)
    return Evidence(
        "Wasserstein distance",
        [planted.distances(planted.learn_laws(each)) for each in seeds],
        high=0.1,
        control=planted.distances(planted.learn_laws(seed, critic="scalar")),
        control_name="the scalar critic, at the first seed",
        at=[f"{name}, seed {each}" for each in seeds for name in planted.LAWS],
    )


if __name__ == "__main__":
    main(__file__)
