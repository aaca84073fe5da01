"""Measurements of attackers and robust aggregators, for the claims of FedAvg."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedlab.composing.federated import compose
from fedlab.pieces.faults import faulty_clients
from fedlab.pieces.robust import RobustRule
from fedlab.rounds.federation import Federation
from fedlab.verify import quadratic

CLIENTS, FAULTY = 11, 2


def first_round(keys: str, seed: int) -> tuple[Tensor, Tensor]:
    """Return the server's step under attack, and the honest updates by their closed form."""
    planted, rate = quadratic(CLIENTS, seed=seed), 0.1
    plain = f"faults.clients={FAULTY} train.batch_size=null train.lr={rate} dtype=float64 workers=1"
    config = compose([*planted.keys, *plain.split(), *keys.split(), f"seed={seed}"])
    run = Federation.assemble(config, data=planted.load())

    def weights() -> Tensor:
        return torch.cat([each.flatten() for each in run.strategy.model.values()])

    start = weights()
    run.train(1)
    run.engine.close()
    honest = np.delete(np.arange(CLIENTS), faulty_clients(run.setup))
    inputs = (np.c_[planted.x[c], np.ones(len(planted.x[c]))] for c in honest)
    slopes = [2 * x.T @ (x @ start.numpy() - planted.y[c]) / len(x) for x, c in zip(inputs, honest)]
    return weights() - start, -rate * torch.from_numpy(np.array(slopes))


def bounds() -> dict[str, float]:
    """Return each rule's kappa (Allouah et al., 2023), by the keys that choose it."""
    share, odds = FAULTY / (CLIENTS - FAULTY), FAULTY / (CLIENTS - 2 * FAULTY)
    median = 4 * (1 + odds) ** 2
    return {
        "median": median,
        f"trimmed_mean aggregator.trim={(FAULTY + 0.5) / CLIENTS:.3f}": 6 * odds * (1 + odds),
        f"krum aggregator.faulty={FAULTY - 1}": 6 * (1 + odds),  # its n - f - 1 neighbours
        "geometric_median": median,
        f"median aggregator.nnm={FAULTY}": 8 * share * (median + 1),
        # Each weight stays within the honest range, so it is within the largest of their gaps.
        f"bulyan aggregator.faulty={FAULTY}": CLIENTS - FAULTY,
    }


def rule_of(keys: str) -> RobustRule:
    rule = compose(f"aggregator={keys}".split()).aggregator
    assert isinstance(rule, RobustRule)
    return rule


def attacks(seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield honest updates, and all updates with colluders at distances from near to huge."""
    rng = np.random.default_rng(seed)
    for distance in np.geomspace(0.1, 1e6, 60):
        honest = torch.from_numpy(
            rng.standard_normal((CLIENTS - FAULTY, 5)) * rng.lognormal(size=5)
        )
        hostile = honest.mean(0) + distance * honest.std(0) * torch.from_numpy(
            rng.standard_normal(5)
        )
        yield honest, torch.cat([hostile.expand(FAULTY, -1), honest])


def error(step: Tensor, honest: Tensor) -> float:
    """Return |step - their mean|^2, over the honest updates' mean squared distance from it."""
    return float((step - honest.mean(0)).square().sum() / honest.var(0, correction=0).sum())
