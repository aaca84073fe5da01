"""The contracts that every method must keep, as `fedlab check` runs them on any config.

They run in float64, on a few of the config's own samples dealt out in awkward sizes.
"""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from fedlab.config.compose import compose
from fedlab.config.files import read_config
from fedlab.config.methods import method_of
from fedlab.config.schema import Config
from fedlab.data.federated import FederatedData, Shards
from fedlab.data.load import load_data
from fedlab.errors import RunError, describe
from fedlab.federation import Federation
from fedlab.metrics import Metrics
from fedlab.payload import Tensors
from fedlab.runs.checkpoints import serialise
from fedlab.workers import single_threaded_operators

_ROUNDS, _TOLERANCE = 4, 1e-8
_SIZES = np.array([23, 3, 9, 40, 16, 17, 8, 30, 5, 12, 33, 7])
_TINY = np.array([0, 1, 2, 33, 0, 1, 5, 17, 2, 9, 1, 16])


@dataclass(frozen=True)
class _Trial:
    config: Config
    data: FederatedData
    needs_everyone: bool

    def start(self, sizes: np.ndarray = _SIZES, **changes: object) -> Federation:
        data = self.data if self.needs_everyone else _dealt(self.data, sizes)
        config = self.config.model_copy(update={"clients": len(data.clients), **changes})
        return Federation.assemble(config, data=data)

    def play(self, federation: Federation, first: int = 1, last: int = _ROUNDS) -> list[Metrics]:
        rows = []
        try:
            for server_round in range(first, last + 1):
                request = federation.strategy.training_request(server_round)
                replies, tally = federation.engine.exchange(request)
                rows.append(federation.strategy.conclude(replies, tally))
                for client, reason in tally.failures.items():
                    size = federation.setup.sizes["train"][client]
                    raise RunError(f"a client with {size} samples failed: {reason}")
            rows.append(federation.evaluate(last)[0])
        finally:
            federation.engine.close()
        if "unscored_clients" in rows[-1]:
            raise RunError("some clients could not be scored")
        return rows

    def outcome(self, **changes: object) -> tuple[list[Metrics], Tensors]:
        return self.play(federation := self.start(**changes)), federation.snapshot()  # type: ignore[arg-type]


def _learning(trial: _Trial) -> None:
    """Training changes the weights."""
    before = {name: value.clone() for name, value in trial.start().snapshot().items()}
    if all(torch.equal(value, before[name]) for name, value in trial.outcome()[1].items()):
        raise RunError("nothing changed")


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
    advice = "a client must not depend on its stack, its padding, or the server's memory"
    _require_equal(trial.outcome(), trial.outcome(engine="messages"), _TOLERANCE, advice)


def _partial_participation(trial: _Trial) -> None:
    """With few clients in a round, those never sampled still get a score."""
    federation = trial.start(fraction=0.15 if trial.config.aggregator.name == "mean" else 0.5)
    trial.play(federation, last=3)
    if None in federation.evaluate(3)[1]:
        raise RunError("a client has no score")


def _empty_and_tiny_clients(trial: _Trial) -> None:
    """Clients with no, one or two samples fail in no round, on either engine."""
    outcomes = (trial.outcome(sizes=_TINY, fraction=1.0, engine=e) for e in ("local", "messages"))
    _require_equal(next(outcomes), next(outcomes), _TOLERANCE, "mind clients without a batch")


_ALWAYS = (_learning, _determinism, _resume, _engine_agreement)
_UNLESS_ALL_ARE_NEEDED = (_partial_participation, _empty_and_tiny_clients)


def check(*overrides: str, config: str | os.PathLike[str] | None = None) -> dict[str, str | None]:
    """Each contract's name, and how the method breaks it or None if it does not."""
    return dict(check_each(overrides, config))


def check_each(
    overrides: Sequence[str], file: str | os.PathLike[str] | None
) -> Iterator[tuple[str, str | None]]:
    fixed = ("dtype=float64", "engine=local", "workers=1")
    config = compose([*overrides, *fixed], None if file is None else read_config(Path(file)))
    if hasattr(config.privacy, "seeded"):
        config = config.model_copy(
            update={"privacy": config.privacy.model_copy(update={"seeded": True})}
        )
    everyone = method_of(config.method).strategy.needs_everyone
    config = config.model_copy(update={"fraction": 1.0 if everyone else 0.75})
    contracts: list[Callable[[_Trial], None]] = [*_ALWAYS, *_UNLESS_ALL_ARE_NEEDED * (not everyone)]
    logging.getLogger("fedlab").addHandler(quiet := logging.NullHandler())
    try:
        with single_threaded_operators():
            trial = _Trial(config, load_data(config), everyone)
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
        splits[split] = Shards(shards.x[rows], shards.y[rows], counts)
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
