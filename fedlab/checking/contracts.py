"""The contracts that every method must keep, as `fedlab check` runs them on any config.

They run in float64, on a few of the config's own samples dealt out in awkward sizes.
"""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from fedlab.checking.learning_contract import require_learning
from fedlab.composing.federated import compose
from fedlab.composing.objects import Objects
from fedlab.config.files import read_keys
from fedlab.config.schema import Config
from fedlab.core.memory import explaining_failed_allocations
from fedlab.core.metrics import Metrics
from fedlab.core.payload import Tensors
from fedlab.core.tensor_files import serialise
from fedlab.core.workers import repeatable_arithmetic
from fedlab.data.federated import FederatedData
from fedlab.engines.local import LocalEngine
from fedlab.method.lookup import method_of
from fedlab.pieces.base import Piece
from fedlab.rounds.federation import Federation
from fedlab.support.errors import RunError, describe
from fedlab.support.user_code import giving
from fedlab.tasks.lookup import load_data
from fedlab.training.radius import with_radius

_ROUNDS, _TOLERANCE = 4, 1e-8
_SIZES = np.array([23, 3, 9, 40, 16, 17, 8, 30, 5, 12, 33, 7])
_TINY = np.array([0, 1, 2, 33, 0, 1, 5, 17, 2, 9, 1, 16])


@dataclass(frozen=True)
class _Trial:
    config: Config
    data: FederatedData
    needs_everyone: bool

    def start(
        self, sizes: np.ndarray = _SIZES, scores_training: bool = False, **changes: object
    ) -> Federation:
        data = self.data if self.needs_everyone else _dealt(self.data, sizes)
        if scores_training:
            data = replace(data, splits=data.splits | {"test": data.splits["train"]})
        config = self.config.model_copy(update={"clients": len(data.clients), **changes})
        return Federation.assemble(config, data=data)

    def play(self, federation: Federation, first: int = 1, last: int = _ROUNDS) -> list[Metrics]:
        try:
            rows = [_train(federation, server_round) for server_round in range(first, last + 1)]
            rows.append(federation.evaluate(last)[0])
        finally:
            federation.engine.close()
        if "unscored_clients" in rows[-1]:
            raise RunError("some clients could not be scored")
        return rows

    def outcome(self, **changes: object) -> tuple[list[Metrics], Tensors]:
        return self.play(federation := self.start(**changes)), federation.snapshot()  # type: ignore[arg-type]


def _train(federation: Federation, server_round: int) -> Metrics:
    """Run one round, in which no client may fail."""
    replies, stats = federation.scheduler.exchange(server_round)
    metrics = federation.server.conclude(replies, stats)
    for client, reason in stats.failures.items():
        size = federation.setup.sizes["train"][client]
        raise RunError(f"a client with {size} samples failed: {reason}")
    return metrics | federation.scheduler.metrics()


def _learning(trial: _Trial) -> None:
    """Training changes the weights and the clients' states, and lowers the training loss."""
    config = trial.config
    # Noise and faulty clients may rightly raise the loss, and attacks only take time.
    federation = trial.start(
        scores_training=True,
        privacy=Piece(name="none"),
        faults=config.faults.model_copy(update={"clients": 0}),
        eval=config.eval.model_copy(update={"attack": None}),
    )
    with closing(federation.engine):
        require_learning(federation, partial(_train, federation))


def _determinism(trial: _Trial) -> None:
    """A repeat gives the same bits, with any number of workers."""
    _require_equal(trial.outcome(), trial.outcome(workers=3), 0, "draw from cohort.rng")


def _resume(trial: _Trial) -> None:
    """A run that goes on from a checkpoint gives the same bits as one that never stopped."""
    trial.play(first := trial.start(), last=2)
    (second := trial.start()).restore(safetensors.torch.load(serialise(first.snapshot(), {})))
    resumed, (rows, straight) = trial.play(second, first=3), trial.outcome()
    advice = "keep what is remembered in state, under names that exist from the start"
    _require_equal((resumed, second.snapshot()), (rows[2:], straight), 0, advice)


def _engine_agreement(trial: _Trial) -> None:
    """Batched clients equal clients that run alone behind Flower messages, to 1e-8."""
    advice = (
        "a client must not depend on its stack, its padding, or the server's memory, and a "
        "FeatureTerm's C must equal its form in torch"
    )
    _require_agreement(trial, _SIZES, advice)


def _partial_participation(trial: _Trial) -> None:
    """With few clients in a round, those never sampled still get a score."""
    federation = trial.start(fraction=0.15 if trial.config.aggregator.name == "mean" else 0.5)
    trial.play(federation, last=3)
    # A measure may be undefined on a few samples, as a survival loss is without an event.
    if None in federation.evaluate(3)[1] and not federation.setup.task.measures:
        raise RunError("a client has no score")


def _empty_and_tiny_clients(trial: _Trial) -> None:
    """Clients with no, one or two samples fail in no round, on either engine."""
    _require_agreement(trial, _TINY, "mind clients without a batch", fraction=1.0)


def _require_agreement(trial: _Trial, sizes: np.ndarray, advice: str, **changes: Any) -> None:
    rows = trial.play(batched := trial.start(sizes, **changes))
    assert isinstance(batched.engine, LocalEngine)
    if reason := batched.engine.fallback:  # both sides would then have run alone, and agree
        raise RunError(
            f"a stack of clients failed, though each ran alone ({reason}); every tensor has the "
            "client as its first axis, and a batch holds only the first len(batch) clients"
        )
    alone = trial.outcome(sizes=sizes, engine="messages", **changes)
    _require_equal((rows, batched.snapshot()), alone, _TOLERANCE, advice)


_ALWAYS = (_learning, _determinism, _resume, _engine_agreement)
_UNLESS_ALL_ARE_NEEDED = (_partial_participation, _empty_and_tiny_clients)


def check(
    *overrides: str, config: str | os.PathLike[str] | None = None, **objects: Any
) -> dict[str, str | None]:
    """Each contract's name, and how the method breaks it or None if it does not.

    The `objects` are those of `fedlab.run`, such as `model=` and `data=`.
    """
    keys, given = Objects(**objects).with_keys(overrides, None)
    with giving(given):
        return dict(check_each(keys, config))


def check_each(
    overrides: Sequence[str], file: str | os.PathLike[str] | None
) -> Iterator[tuple[str, str | None]]:
    fixed = ("dtype=float64", "engine=local", "workers=1")
    config = compose([*overrides, *fixed], None if file is None else read_keys(Path(file)))
    if hasattr(config.privacy, "seeded"):
        config = config.model_copy(
            update={"privacy": config.privacy.model_copy(update={"seeded": True})}
        )
    everyone = method_of(config.method).strategy.needs_everyone
    config = config.model_copy(update={"fraction": 1.0 if everyone else 0.75})
    contracts: list[Callable[[_Trial], None]] = [*_ALWAYS, *_UNLESS_ALL_ARE_NEEDED * (not everyone)]
    logging.getLogger("fedlab").addHandler(quiet := logging.NullHandler())
    try:
        with repeatable_arithmetic():
            with explaining_failed_allocations(config):
                data = load_data(config)
            trial = _Trial(with_radius(config, data), data, everyone)  # by all of the samples
            trial.start()  # bad input is an error, and no broken contract
            for contract in contracts:
                name = contract.__name__.strip("_").replace("_", " ")
                try:
                    contract(trial)
                    yield name, None
                except Exception as error:
                    yield name, str(error) if isinstance(error, RunError) else describe(error)
    finally:
        logging.getLogger("fedlab").removeHandler(quiet)


def _dealt(data: FederatedData, sizes: np.ndarray) -> FederatedData:
    splits = {}
    for split, shards in data.splits.items():
        counts = sizes if split == "train" else np.full(len(sizes), 3)
        rows = np.random.default_rng(0).integers(len(shards.y), size=counts.sum())
        splits[split] = shards.taken(rows, counts)
    return replace(data, splits=splits, clients=[str(client) for client in range(len(sizes))])


def _require_equal(
    first: tuple[list[Metrics], Tensors],
    second: tuple[list[Metrics], Tensors],
    tolerance: float,
    advice: str,
) -> None:
    ours, theirs = (
        tensors
        | {
            f"the metric {k} ({n})": torch.tensor(v, dtype=torch.float64)
            for n, row in enumerate(rows, 1)
            for k, v in row.items()
        }
        for rows, tensors in (first, second)
    )
    for name in sorted(ours.keys() ^ theirs.keys()):
        raise RunError(f"only one run has {name}; {advice}")
    for name, value in ours.items():
        gaps = (value.double() - theirs[name].double()).abs()
        if not (gaps <= tolerance).all():
            raise RunError(f"{name} differs by {float(gaps.max()):.1e}; {advice}")
