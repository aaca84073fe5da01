"""Stability by coupled runs: the same randomness, on data that differs in one sample."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.composing.federated import compose
from fedlab.config.schema import Config
from fedlab.core.randomness import Stream
from fedlab.core.workers import repeatable_arithmetic
from fedlab.data.federated import FederatedData
from fedlab.rounds.federation import Federation
from fedlab.support.errors import InputError, RunError
from fedlab.tasks.lookup import load_data


@dataclass(frozen=True)
class Stability:
    distances: NDArray[np.float64]  # for each pair, between the two runs' final weights
    moved: float  # how far training took the weights: a run that stands still is perfectly stable
    metrics: dict[str, float]  # of the unchanged run's last round
    never_sampled: int  # pairs whose changed client took part in no round, and so changed nothing


def coupled_runs(*overrides: str, pairs: int = 3) -> Stability:
    """Runs any federated method once as it is, and `pairs` times with one training sample of one
    client replaced by a test sample of that client. Nothing is written.

    The distance is Euclidean, over the global model or else over all personal models. For
    multitask it is over the tasks' coefficients, and for modular experts over the gate, whose own
    samples change. Runs are in float64 by default, since rounding can drive float32 runs apart.
    """
    if pairs < 1:
        raise InputError(f"pairs should be at least 1, not {pairs}.")
    config = compose(["dtype=float64", *overrides])
    if not getattr(config.privacy, "seeded", True):
        raise InputError("Coupled runs must share their noise: add privacy.seeded=true.")
    with repeatable_arithmetic():
        data = load_data(config).in_memory()
        usable = np.flatnonzero(
            (data.splits[_learnt_from(data)].sizes > 0) & (data.splits["test"].sizes > 0)
        )
        if not len(usable):
            raise InputError(
                "No client has both a training sample and a test sample to put in its place."
            )
        start = weights_of(Federation.assemble(config, data=data))
        original, distances = train(config, data), []
        rng = Stream.of(config.seed).child("neighbours").generator()
        changed = rng.choice(usable, pairs)
        for client in changed:
            rows = rng.integers(
                [data.splits[split].sizes[client] for split in (_learnt_from(data), "test")]
            )
            distances.append(
                distance(original, train(config, neighbour(data, client, *rows.tolist())))
            )
        metrics, _ = original.evaluate(config.rounds)
        original.engine.close()
    if timeline := original.scheduler.timeline:
        sampled = np.flatnonzero(timeline.counts[:, 1])
    else:
        requests = (original.server.training_request(r + 1) for r in range(config.rounds))
        sampled = np.concatenate([request.clients for request in requests])
    moved = float((weights_of(original) - start).norm())
    return Stability(np.array(distances), moved, metrics, int((~np.isin(changed, sampled)).sum()))


def _learnt_from(data: FederatedData) -> str:
    return "gate" if "gate" in data.splits else "train"


def neighbour(data: FederatedData, client: int, row: int, test_row: int) -> FederatedData:
    """The data with one of a client's training samples replaced by one of its test samples."""
    train, test = data.splits[_learnt_from(data)], data.splits["test"]
    x, y = train.x.clone(), train.y.clone()
    target, source = train.starts[client] + row, test.starts[client] + test_row
    x[target], y[target] = test.x[source], test.y[source]
    return replace(data, splits=data.splits | {_learnt_from(data): replace(train, x=x, y=y)})


def train(config: Config, data: FederatedData | None = None) -> Federation:
    """All rounds in memory. A round that loses a client is no measurement, so it raises."""
    return carry_on(Federation.assemble(config, data=data), range(1, config.rounds + 1))


def carry_on(federation: Federation, rounds: range) -> Federation:
    try:
        for server_round in rounds:
            if "failed_clients" in federation.train(server_round):
                raise RunError(f"Clients failed in round {server_round}.")
    finally:
        federation.engine.close()
    return federation


def distance(first: Federation, second: Federation) -> float:
    return float((weights_of(first) - weights_of(second)).norm())


def weights_of(federation: Federation) -> torch.Tensor:
    models = [federation.strategy.comparable()]
    if not models[0]:
        models = [weights for _, weights in federation.personal_models()]
    parts = [w.flatten() for model in models for w in model.values() if w.is_floating_point()]
    return torch.cat(parts).double()
