"""KeyVT's choice of tokens, also at the paper's epsilon, and four simpler ones."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from centralized.keyvt import select_tokens, transport_cost
from centralized.keyvt.tokens import PAPERS_EPSILON, claim_in_turns, k_means, unit_rows
from centralized.keyvt.views import Indices, evenly

OURS, RANDOM = "KeyVT", "Random"


def _random(features: Tensor, budget: int, seed: int) -> Indices:
    return np.sort(np.random.default_rng(seed).permutation(len(features))[:budget])


def _nearest_to_centres(features: Tensor, budget: int, seed: int) -> Indices:
    tokens = unit_rows(features)
    return claim_in_turns(tokens @ k_means(tokens, budget, seed).T, budget)


def _farthest_points(features: Tensor, budget: int, seed: int) -> Indices:
    tokens, chosen = unit_rows(features), [seed % len(features)]
    nearest = torch.full_like(tokens[:, 0], -1)
    while len(chosen) < budget:
        nearest = nearest.maximum(tokens @ tokens[chosen[-1]])
        nearest[chosen[-1]] = torch.inf
        chosen.append(int(nearest.argmin()))
    return np.sort(chosen)


Selector = Callable[[Tensor, int, int], Indices]
SIMPLER: dict[str, Selector] = {
    RANDOM: _random,
    "Even stride": lambda features, budget, _: evenly(len(features), budget),
    "k-means": _nearest_to_centres,
    "Farthest points": _farthest_points,
}


def selectors(steps: int) -> dict[str, Selector]:
    def at(epsilon: float | None) -> Selector:
        return lambda features, budget, seed: select_tokens(
            features, budget, epsilon=epsilon, steps=steps, seed=seed
        )

    return {OURS: at(None), f"At epsilon {PAPERS_EPSILON}": at(PAPERS_EPSILON)} | SIMPLER


def coverage_of(features: Tensor, kept: Indices) -> dict[str, float]:
    """The transport cost, and the mean and largest 1 - cos to the nearest kept token."""
    tokens = unit_rows(features)
    gaps = (1 - (tokens @ tokens[kept.tolist()].T).amax(1)).clamp_min(0)
    cost = transport_cost(features, kept)
    return {"cost": cost, "nearest": float(gaps.mean()), "worst": float(gaps.max())}
