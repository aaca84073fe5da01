"""The convex problem of the FAL claims: two classes, a linear model and an L-infinity attack.

There, FGSM finds the worst input, and h = softplus(-y v.x + delta |v|_1) for v = w_1 - w_0.
"""

import math
from dataclasses import replace
from functools import cache
from typing import Literal

import numpy as np
import torch

from experiments.claims.shared import configure, rerun_from_the_same_start, seeds
from fedlab.checking.stability import distance, neighbour, train
from fedlab.config.schema import Config
from fedlab.data.federated import FederatedData, shards_of
from fedlab.data.public import FashionMnist
from fedlab.rounds.federation import Federation
from fedlab.support.errors import InputError

Source = Literal["synthetic", "fashion_mnist"]
CLIENTS, INPUTS, ROUNDS, LOCAL_STEPS, TEST = 4, 49, 20, 10, 500
STEP, RHO = 0.1, 1.0  # equal budgets: the steps of FAL add up to the Moreau method's alpha / rho
_COMMON = f"model=linear attack.kind=fgsm attack.clip=null eval.attack.steps=1 rounds={ROUNDS}"
_LOCAL = f"train.batch_size=null train.epochs={LOCAL_STEPS} train.lr={STEP} train.shuffle=false"
_PAPERS = "method.perturb=weights method.attack_estimator=jacobian"
METHODS = {
    "fal": f"method=fal {_LOCAL}",
    "moreau": f"method=fal_moreau method.solver=accurate method.rho={RHO}",
    "zo": f"method=fal_zo {_PAPERS} method.directions=20 {_LOCAL}",
}


def config(method: str, radius: float, seed: int, keys: str = "") -> Config:
    return configure(f"{METHODS[method]} {_COMMON} attack.eps={radius} {keys}", seed)


def problem(source: Source, samples: int, seed: int, test: int = TEST) -> FederatedData:
    """A larger problem holds the smaller one, so that both replace the same sample."""
    blocks = [_draw(source, test + samples, seed, client) for client in range(CLIENTS)]
    splits = {
        split: shards_of([x[rows] for x, _ in blocks], [y[rows] for _, y in blocks])
        for split, rows in (("train", slice(test, None)), ("test", slice(test)))
    }
    return FederatedData(splits, ["0", "1"], [str(c) for c in range(CLIENTS)], "natural", [])


def _draw(source: Source, count: int, seed: int, client: int) -> tuple[torch.Tensor, torch.Tensor]:
    if source == "fashion_mnist":
        x, y = _shirts()
        rows = np.random.default_rng(seed).permutation(len(y))[client::CLIENTS][:count]
        if len(rows) < count:
            raise InputError(
                f"Fashion-MNIST has {len(rows)} shirts per client, and {count} are needed."
            )
        return x[rows], y[rows]
    noise = np.random.default_rng([seed, client]).standard_normal((count, INPUTS + 1))
    labels = (noise[:, 0] > 0).astype(np.int64)
    # Most inputs tell less than an attack of 0.1 takes away, so their weights sit at kinks.
    signal = 0.16 * np.linspace(0, 1, INPUTS) ** 3
    inputs = (2 * labels[:, None] - 1) * signal + 0.25 * noise[:, 1:]
    return torch.from_numpy(inputs), torch.from_numpy(labels)


@cache
def _shirts() -> tuple[torch.Tensor, torch.Tensor]:
    """T-shirt against shirt, pooled to 7x7 and centred."""
    images = FashionMnist.source.load().train
    keep = np.isin(images.y, (0, 6))
    x = torch.from_numpy(images.x[keep].reshape(-1, 7, 4, 7, 4).mean((2, 4)) / 255).flatten(1)
    return x - x.mean(0), torch.from_numpy(images.y[keep] // 6)


def lipschitz(data: FederatedData, radius: float) -> float:
    """Return h's Lipschitz constant: sqrt(2) times the norm of the largest attacked (x, 1)."""
    largest = max(float(shards.x.norm(dim=1).max()) for shards in data.splits.values())
    return math.sqrt(2) * math.hypot(largest + radius * math.sqrt(INPUTS), 1)


@cache
def fitted(method: str, source: Source, radius: float, samples: int, seed: int) -> Federation:
    return train(config(method, radius, seed), problem(source, samples, seed))


@cache
def coupled(method: str, source: Source, radius: float, samples: int, seed: int) -> float:
    original = fitted(method, source, radius, samples, seed)
    return distance(original, train(original.setup.config, neighbour(original.data, 0, 0, 0)))


def mean_distance(
    method: str, source: Source, radius: float, samples: int, seed: int, repeats: int
) -> float:
    return float(
        np.mean([coupled(method, source, radius, samples, s) for s in seeds(seed, repeats)])
    )


def uncoupled(method: str, source: Source, radius: float, samples: int, seed: int) -> float:
    """The same data and start, with other draws."""
    original = fitted(method, source, radius, samples, seed)
    return distance(original, rerun_from_the_same_start(original))


def robust_loss(federation: Federation, split: str, radius: float) -> float:
    """By the closed form."""
    weight, bias = (value.diff(dim=0)[0] for value in federation.strategy.model.values())
    shards = federation.data.splits[split]
    margins = (2 * shards.y - 1) * (shards.x @ weight + bias) - radius * weight.abs().sum()
    return float(torch.nn.functional.softplus(-margins).mean())


def with_one_client_relabelled(data: FederatedData) -> FederatedData:
    shards = data.splits["train"]
    y = torch.where(torch.arange(len(shards.y)) < int(shards.sizes[0]), 1 - shards.y, shards.y)
    return replace(data, splits=data.splits | {"train": replace(shards, y=y)})
