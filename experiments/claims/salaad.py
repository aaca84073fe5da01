"""Claims about SALAAD's sweeps and export, and about a small model of characters."""

import math
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from centralized.salaad import SALAAD, SparseLowRankLinear, model_bytes, shrink
from centralized.salaad.admm import Decomposition
from centralized.salaad.budget import Costs, largest
from experiments.recipes.salaad import language
from experiments.recipes.salaad.post_hoc import POST_HOC
from fedlab.config.schema import Count, Seed
from fedlab.core import global_rng
from fedlab.verify import Evidence, claim, main

_CONTEXT, _WIDTH = 8, 192


def _planted(seed: int) -> tuple[Tensor, Tensor]:
    """A matrix of rank 3, and that with 5% of its entries off by 5."""
    rng = np.random.default_rng(seed)
    low_rank = rng.standard_normal((60, 3)) @ rng.standard_normal((3, 60))
    errors = rng.choice([-5, 0, 5], (60, 60), p=[0.025, 0.95, 0.025])
    return torch.from_numpy(low_rank), torch.from_numpy(low_rank + errors)


@claim("theorem")
def solves_the_convex_case(seed: Seed = 0, sweeps: Count = 1000) -> Evidence:
    """With the loss |X - W|^2 / 2 and fixed thresholds, the sweeps meet the constraint and the
    conditions of optimality, and L is the planted matrix to 1%.
    """
    (truth, observed), rho, alpha = _planted(seed), 0.1, 0.1
    beta = alpha / math.sqrt(len(truth))

    def errors(has_dual: bool) -> list[float]:
        part = Decomposition.start(observed, 0.15)
        part.a, part.b = alpha / rho, beta / rho
        for _ in range(sweeps):
            x = (observed + rho * (part.low_rank + part.sparse - part.dual)) / (1 + rho)
            part.sweep(x)
            part.dual *= has_dual
        multiplier = observed - x
        found = (
            (x - part.low_rank - part.sparse).norm() / x.norm(),
            torch.linalg.matrix_norm(multiplier, 2) / alpha - 1,
            multiplier.abs().max() / beta - 1,
            (part.low_rank - truth).norm() / truth.norm(),
        )
        return [abs(float(each)) for each in found]

    return Evidence(
        "relative error",
        errors(True),
        high=[1e-9, 1e-6, 1e-6, 0.01],
        control=errors(False),
        control_name="the dual held at 0",
        at=["X = L + S", "|Y|_2 = alpha", "max |Y| = beta", "L"],
    )


@claim("theorem")
def proximal_steps_are_optimal(seed: Seed = 0) -> Evidence:
    """No perturbation, random or towards 0, lowers the objective of L's step or of S's."""
    x, rng = _planted(seed)[1], torch.Generator().manual_seed(seed)
    part = Decomposition.start(x, 0.15)
    part.a, part.b = 12.0, 1.0
    part.sweep(x)

    def gain(point: Tensor, target: Tensor, penalty: Any) -> float:
        nudges = torch.cat([-point[None], torch.randn(100, *x.shape, generator=rng)])
        points = torch.cat([point[None], point + 1e-3 * nudges])
        values = (points - target).square().sum((1, 2)) / 2 + penalty(points)
        return float(values[0] - values[1:].min())

    def gains(low_rank: Tensor, sparse: Tensor) -> list[float]:
        return [
            gain(low_rank, x, lambda m: part.a * torch.linalg.matrix_norm(m, "nuc")),
            gain(sparse, x - part.low_rank, lambda m: part.b * m.abs().sum((1, 2))),
        ]

    left, values, right = torch.linalg.svd(x)
    hard = left * F.hardshrink(values, part.a) @ right, F.hardshrink(x - part.low_rank, part.b)
    return Evidence(
        "best gain",
        gains(part.low_rank, part.sparse),
        high=0,
        control=min(gains(*hard)),
        control_name="hard thresholds",
        at=["L", "S"],
    )


def _regression(seed: int, steps: int, **settings: Any) -> tuple[nn.Module, Any]:
    """Without settings, by the plain optimizer."""
    with global_rng.seeded(seed):
        model = nn.Sequential(
            nn.Linear(40, 60), nn.Tanh(), nn.Linear(60, 50), nn.Tanh(), nn.Linear(50, 4)
        )
        x, y = torch.randn(256, 40), torch.randn(256, 4)
    base = torch.optim.Adam(model.parameters(), 3e-3)
    optimizer = SALAAD(base, model, admm_every=2, **settings) if settings else base
    list(language.descend(optimizer, lambda: F.mse_loss(model(x), y), steps, seed))
    return model, optimizer


@claim("theorem")
def no_pull_is_the_base_optimizer(seed: Seed = 0) -> Evidence:
    """At rho = 0 the weights are those of the wrapped optimizer, to the bit."""
    plain, *others = (
        nn.utils.parameters_to_vector(_regression(seed, 20, **settings)[0].parameters()).detach()
        for settings in ({}, {"rho": 0}, {"rho": 3e-3})
    )
    gaps = [float((each - plain).abs().max()) for each in others]
    return Evidence(
        "largest difference", gaps[0], high=0, control=gaps[1], control_name="rho = 0.003"
    )


@claim("theorem")
def export_keeps_to_its_budget(seed: Seed = 0) -> Evidence:
    """For any budget and kappa, the bytes that the exported model really holds are within it."""
    model, optimizer = _regression(seed, 100, rho=0.03)
    whole, rng = optimizer.export(tolerance=math.inf), np.random.default_rng(seed)
    budgets = rng.integers(1500, model_bytes(whole), 30).tolist()

    def held(module: nn.Module) -> int:
        return sum(t.untyped_storage().nbytes() for t in (*module.parameters(), *module.buffers()))

    ratios = [held(shrink(whole, budget, rng.random())) / budget for budget in budgets]
    return Evidence(
        "bytes / budget",
        max(ratios),
        high=1,
        control=held(model) / max(budgets),
        control_name="L + S kept dense",
    )


@claim("theorem")
def export_computes_the_truncation(seed: Seed = 0) -> Evidence:
    """An exported model's outputs are those of dense layers with L and S cut to the same sizes."""
    model, optimizer = _regression(seed, 100, rho=0.03)
    whole = optimizer.export(tolerance=math.inf)
    small, dense = shrink(whole, 0.7 * model_bytes(whole)), deepcopy(model)
    for name, part in optimizer.state_dict()["salaad"]["matrices"].items():
        layer = small.get_submodule(name)
        assert isinstance(layer, SparseLowRankLinear)
        left, values, right = torch.linalg.svd(part["low_rank"], full_matrices=False)
        values[layer.rank :] = 0
        matrix = left * values @ right + largest(part["sparse"], len(layer.values))
        dense.get_parameter(f"{name}.weight").data = matrix
    x = torch.randn(64, 40, generator=torch.Generator().manual_seed(seed))
    gaps = [float((small(x) - other(x)).detach().abs().max()) for other in (dense, model)]
    return Evidence(
        "largest difference", gaps[0], high=1e-5, control=gaps[1], control_name="the trained X"
    )


class _Characters:
    """Eight characters of Python's manual predict the next. Its last tenth is held out."""

    def __init__(self, seed: int, steps: int, **settings: Any) -> None:
        from pydoc_data.topics import topics

        text = " ".join(" ".join(topics.values()).split())
        alphabet, tokens = np.unique(list(text), return_inverse=True)
        windows = torch.from_numpy(tokens).unfold(0, _CONTEXT + 1, 1)
        train, self._held_out = (
            windows[: -len(windows) // 10],
            windows[-len(windows) // 10 :][_CONTEXT::2],
        )
        with global_rng.seeded(seed):
            self.model = nn.Sequential(
                *(
                    nn.Embedding(len(alphabet), 16),
                    nn.Flatten(),
                    nn.Linear(16 * _CONTEXT, _WIDTH),
                    nn.GELU(),
                ),
                *(nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, len(alphabet))),
            )
        base = torch.optim.Adam(self.model.parameters(), 3e-3)
        self.optimizer: Any = SALAAD(base, self.model, **settings) if settings else base

        def next_loss() -> Tensor:
            batch = train[torch.randint(len(train), (128,))]
            return F.cross_entropy(self.model(batch[:, :-1]), batch[:, -1])

        list(language.descend(self.optimizer, next_loss, steps, seed))

    @torch.no_grad()
    def loss(self, model: nn.Module) -> float:
        return float(F.cross_entropy(model(self._held_out[:, :-1]), self._held_out[:, -1]))

    def halved(self) -> nn.Module:
        """With half the bytes in its structured layers."""
        whole = self.optimizer.export(tolerance=math.inf)
        layers = (m for m in whole.modules() if isinstance(m, SparseLowRankLinear))
        structured = sum(Costs(m).factored(m.rank, len(m.values)) for m in layers)
        return shrink(whole, model_bytes(whole) - structured // 2)

    def post_hoc(self, budget: int) -> list[float]:
        """Each at its best setting on the held-out text itself, which favours it."""
        return [
            min(self.loss(m) for _, m in cut(self.model, None, budget)) for cut in POST_HOC.values()
        ]


_trained = cache(_Characters)


@claim("empirical")
def controller_reaches_its_targets(seed: Seed = 0, steps: Count = 2000) -> Evidence:
    """Each matrix ends within 0.04 of the target's share of rank, and 0.07 of its density."""

    def misses(run: _Characters) -> list[float]:
        reached = run.optimizer.report().values()
        return [
            max(abs(m[k] - t) for m in reached)
            for k, t in (("rank_share", 0.15), ("density", 0.05))
        ]

    return Evidence(
        "distance from the target",
        misses(_trained(seed, steps, rho=3e-3)),
        high=[0.04, 0.07],
        control=misses(_Characters(seed, 200, rank_gain=0, density_gain=0)),
        control_name="gains of 0",
        at=["rank", "density"],
    )


@claim("empirical")
def export_is_as_good_as_the_weights(seed: Seed = 0, steps: Count = 2000) -> Evidence:
    """The held-out loss of L + S is within 0.02 nats of that of the trained X."""
    ours, dense = _trained(seed, steps, rho=3e-3), _trained(seed, steps)
    whole = ours.optimizer.export(tolerance=math.inf)  # a refit would make the claim trivial
    return Evidence(
        "loss of L + S, minus that of X",
        ours.loss(whole) - ours.loss(ours.model),
        low=-0.02,
        high=0.02,
        control=min(dense.post_hoc(model_bytes(whole))) - dense.loss(dense.model),
        control_name="dense training, cut to the same bytes",
    )


@claim("empirical")
def halving_costs_little(seed: Seed = 0, steps: Count = 2000) -> Evidence:
    """Halving the exported layers costs at most 0.15 nats, and leaves the model at least 0.25
    better than dense training followed by either pruning or a low-rank plus sparse fit.
    """

    def differences(run: _Characters) -> list[float]:
        whole, half = run.optimizer.export(tolerance=math.inf), run.halved()
        rivals = _trained(seed, steps).post_hoc(model_bytes(half))
        return [run.loss(half) - each for each in (run.loss(whole), *rivals)]

    return Evidence(
        "difference of losses",
        differences(_trained(seed, steps, rho=3e-3)),
        high=[0.15, -0.25, -0.25],
        control=differences(_Characters(seed, steps, rho=0)),
        control_name="the same sweeps without the pull",
        at=["minus the whole", "minus low-rank + sparse", "minus pruning"],
    )


if __name__ == "__main__":
    main(__file__)
