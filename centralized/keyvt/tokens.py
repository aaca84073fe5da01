"""Key tokens: those that a few virtual tokens draw most mass from, under optimal transport."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from centralized.arguments import require
from centralized.keyvt.sinkhorn import cost_gradient, from_potential
from centralized.keyvt.views import Indices, as_array
from fedlab.config.schema import Count, Positive, Seed, Whole
from fedlab.support import extras
from fedlab.support.errors import InputError

PAPERS_EPSILON = 0.1
_K_MEANS_STEPS, _SINKHORN_STEPS, _RATE = 20, 100, 0.01


def unit_rows(features: Any) -> Tensor:
    """In float32, on the features' device."""
    if not isinstance(features, Tensor):
        features = torch.tensor(as_array(features, "The features"))
    if features.ndim != 2 or not features.numel() or not features.isfinite().all():
        raise InputError(
            f"The features should be finite, and [tokens, size]. They are {tuple(features.shape)}."
        )
    return F.normalize(features.detach().float(), dim=1)


def k_means(tokens: Tensor, count: int, seed: int) -> Tensor:
    """From random tokens. A centre that loses all its tokens stays where it is."""
    starts = torch.randperm(len(tokens), generator=torch.Generator().manual_seed(seed))[:count]
    centres = tokens[starts]
    for _ in range(_K_MEANS_STEPS):
        nearest = (2 * tokens @ centres.T - centres.square().sum(1)).argmax(1)
        sizes = nearest.bincount(minlength=count)[:, None]
        sums = torch.zeros_like(centres).index_put_((nearest,), tokens, accumulate=True)
        centres, before = torch.where(sizes > 0, sums / sizes.clamp_min(1), centres), centres
        if centres.equal(before):
            break
    return centres


def claim_in_turns(preference: Tensor, count: int) -> Indices:
    """The columns take turns at their best free row, until `count` rows are taken."""
    columns, free = preference.T.contiguous().cpu().numpy(), np.ones(len(preference), bool)
    for turn in range(count):
        free[np.where(free, columns[turn % len(columns)], -np.inf).argmax()] = False
    return np.flatnonzero(~free)


def virtual_plan(tokens: Tensor, count: int, epsilon: float, steps: int, seed: int) -> Tensor:
    """[tokens, count]: the plan to virtual tokens that Adam has moved to make it cheap."""
    with torch.inference_mode(False), torch.enable_grad():
        tokens = tokens.clone()
        virtual = k_means(tokens, count, seed).requires_grad_()
        optimizer = torch.optim.Adam([virtual], _RATE)
        potential = tokens.new_zeros(count)
        for step in range(steps + 1):
            cost = 1 - tokens @ F.normalize(virtual, dim=1).T
            plan, potential = from_potential(cost.detach(), epsilon, _SINKHORN_STEPS, potential)
            if step < steps:
                optimizer.zero_grad()
                # Through the plan too: with it fixed, the virtual tokens would draw together.
                cost.backward(cost_gradient(plan, cost.detach(), epsilon))
                optimizer.step()
    return plan


def select_tokens(
    features: ArrayLike,
    budget: int,
    *,
    epsilon: float | None = None,
    steps: int = 15,
    seed: int = 0,
) -> Indices:
    """min(budget, tokens) indices, in order, of `features` [tokens, size].

    `epsilon` is by default a tenth of the mean 1 - cos between tokens.
    """
    require(Count, budget=budget)
    require(Positive | None, epsilon=epsilon)
    require(Whole, steps=steps)
    require(Seed, seed=seed)
    if budget >= len(tokens := unit_rows(features)):
        return np.arange(len(tokens))
    centre = tokens.mean(0)
    if budget < 4:  # one virtual token would take the same mass from every token
        return claim_in_turns(tokens @ centre[:, None], budget)
    epsilon = epsilon or max(1e-4, PAPERS_EPSILON * float(1 - centre @ centre))
    return claim_in_turns(virtual_plan(tokens, budget // 2, epsilon, steps, int(seed)), budget)


def transport_cost(features: ArrayLike, kept: ArrayLike) -> float:
    """The least mean 1 - cos with which all tokens spread evenly over the kept ones."""
    ot = extras.optional("ot")
    tokens, kept = unit_rows(features), np.asarray(kept)
    are_indices = kept.dtype.kind in "iu" and kept.ndim == 1 and len(kept)
    if not are_indices or kept.min() < 0 or kept.max() >= len(tokens):
        raise InputError(f"The kept tokens should be a list of indices below {len(tokens)}.")
    cost = (1 - tokens @ tokens[kept.tolist()].T).clamp_min(0)
    # Exact: Sinkhorn at a small epsilon stops short, and then understates the cost.
    return float(ot.emd2([], [], cost.cpu().double().numpy(), numItermax=2**31 - 1))
