"""A run's iterates, with the quantities in which convergence bounds are stated."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fedlab.checking.planted import Array, Planted
from fedlab.composing.federated import compose
from fedlab.core.payload import Replies, Tensors
from fedlab.core.workers import repeatable_arithmetic
from fedlab.engines.stacks import CPU_STACK
from fedlab.method.asynchronous import STALENESS
from fedlab.pieces.vectors import moved, updates
from fedlab.rounds.federation import Federation
from fedlab.stacking.choose import choose_network
from fedlab.stacking.model import Model
from fedlab.support.errors import InputError, RunError
from fedlab.training.cohort import READ_BATCH, Batch, Cohort
from fedlab.training.objective import Objective

_PLANTED_KEYS = ("data=", "model=", "clients=", "partition=")
_DELTA = 1e-6  # of the finite differences; short, so that they seldom cross a ReLU's kink


@dataclass(frozen=True)
class Trajectory:
    """Entry t is of the global model w_t after round t, and entry 0 is of the start.

    F_i is the run's loss on client i's training samples, in evaluation mode and with any weight
    decay. F = sum_i p_i F_i, by the clients' shares of the samples.
    """

    iterates: Array  # [rounds + 1, trained weights]
    loss: Array  # F(w_t)
    gradient_norm: Array  # |grad F(w_t)|
    heterogeneity: Array  # sum_i p_i |grad F_i(w_t) - grad F(w_t)|^2
    variance: Array  # sum_i p_i E|gradient on a batch - grad F_i(w_t)|^2, over one shuffled epoch
    smoothness: Array  # the largest curvature of any F_i at w_t, estimated from below
    drift: Array  # the mean of |v_i - w_(t-1)|^2 over round t's replies v_i; NaN without any


def trajectory(*overrides: str, planted: Planted | None = None, probes: int = 3) -> Trajectory:
    """Run a method that has a global model, in float64, and measure it. Nothing is written.

    Args:
        overrides: The run's keys.
        planted: A federation from `quadratic` or `logistic`, in place of the data and the model.
        probes: Steps of power iteration for `smoothness`, which go on from round to round. Each
            costs one pass over the training samples. With 0, it is NaN.
    """
    if planted and (idle := [key for key in overrides if key.startswith(_PLANTED_KEYS)]):
        raise InputError(
            f"A planted federation has its own data, clients and model. Leave out {idle[0]}."
        )
    fixed = (*(planted.keys if planted else ()), "dtype=float64")
    config = compose([*overrides, *fixed, *["data.path=planted.npz"] * bool(planted)])
    with repeatable_arithmetic(), torch.no_grad():
        run = Federation.assemble(config, data=planted.load() if planted else None)
        with closing(run.engine):
            meter = _Meter(run, probes)
            rows = [(*meter.measure(0), np.nan)]
            for server_round in range(1, config.rounds + 1):
                drift = _play(run, server_round)
                rows.append((*meter.measure(server_round), drift))
    return Trajectory(*map(np.array, zip(*rows)))


def _play(run: Federation, server_round: int) -> float:
    """Run a round, and return its drift."""
    start, squares, counts = _iterate(run), list[Tensor](), list[Tensor]()

    def watched(replies: Iterable[Replies]) -> Iterator[Replies]:
        for stack in replies:
            seen = run.server.decoded(stack)
            if seen.arrays.keys() >= start.keys() and STALENESS not in seen.scalars:
                squares.append(updates(seen.arrays, start).square().sum(1).cpu())
                counts.append(seen.examples.double())
            yield stack

    run.server.sums_ahead = False  # an engine would return sums, and not the clients' own weights
    replies, stats = run.scheduler.exchange(server_round)
    if "failed_clients" in run.server.conclude(watched(replies), stats):
        raise RunError(f"Clients failed in round {server_round}.")
    return (
        float(torch.cat(squares) @ torch.cat(counts) / torch.cat(counts).sum())
        if counts
        else np.nan
    )


def _iterate(run: Federation) -> Tensors:
    return {name: run.strategy.model[name].clone() for name in run.strategy.averaged.trainable}


class _Meter:
    def __init__(self, run: Federation, probes: int) -> None:
        setup, architecture = run.setup, run.setup.architectures[0]
        if run.client.task or not run.strategy.model.keys() >= architecture.weights.keys():
            raise InputError(
                f"A trajectory is of a whole global model, which method={setup.config.method.name} "
                "does not have."
            )
        sizes, network = setup.sizes["train"], choose_network(architecture)
        clients = setup.participants[np.argsort(-sizes[setup.participants], kind="stable")]
        clients = clients[sizes[clients] > 0]
        width = (
            max(1, CPU_STACK // (architecture.size + READ_BATCH * network.width))
            if network.stacks
            else 1
        )
        self._cohorts = [
            Cohort(clients[first : first + width], 0, setup.config.seed, run.data, network)
            for first in range(0, len(clients), width)
        ]
        self._run, self._probes, self._total = run, probes, sizes[clients].sum()
        self._objective = Objective(
            lambda m, batch: setup.task.training_loss(m.outputs(batch.x), batch)
        )
        self._directions = dict[int, Tensor]()

    def measure(self, server_round: int) -> tuple[Array, float, float, float, float, float]:
        w, decay = _iterate(self._run), self._run.setup.config.train.weight_decay
        flat = torch.cat([each.flatten() for each in w.values()])
        loss, squares, variance, curvatures, mean = 0.0, 0.0, 0.0, [], torch.zeros_like(flat)
        for number, cohort in enumerate(replace(c, round=server_round) for c in self._cohorts):
            shares = cohort.sizes().to(flat) / self._total
            losses, gradients = self._full(cohort, model := cohort.copies(self._run.strategy.model))
            loss, mean = loss + float(shares @ losses), mean + shares @ gradients
            squares += float(shares @ gradients.square().sum(1))
            variance += float(shares @ self._variance(cohort, model, gradients))
            for _ in range(self._probes):
                curvatures.append(self._probe(number, cohort, w, gradients))
        heterogeneity = max(0.0, squares - float(mean @ mean))
        loss, norm = loss + decay / 2 * float(flat @ flat), float((mean + decay * flat).norm())
        return (
            flat.cpu().numpy(),
            loss,
            norm,
            heterogeneity,
            variance,
            max(curvatures, default=np.nan),
        )

    def _on(self, model: Model, batch: Batch) -> tuple[Tensor, Tensor]:
        losses, found = self._objective.dense(view := batch.view_of(model), batch)
        parts = (found.get(name, 0 * weight) for name, weight in view.parameters.items())
        return losses, torch.cat([part.reshape(len(batch), -1) for part in parts], 1)

    def _batches(self, cohort: Cohort, size: int | None) -> Iterator[tuple[Batch, Tensor]]:
        """Yield each batch, with its share of each client's samples."""
        batches = cohort.batches("train", size, shuffle=size != 0)
        for batch in self._run.client._training.weighted(cohort, batches):
            yield batch, batch.counts / cohort.sizes()[: len(batch)].to(batch.shares)

    def _full(self, cohort: Cohort, model: Model) -> tuple[Tensor, Tensor]:
        like = self._run.setup.like
        losses = like.new_zeros(len(cohort))
        sums = like.new_zeros(len(cohort), sum(w[0].numel() for w in model.parameters.values()))
        for batch, shares in self._batches(cohort, 0):
            own, gradients = self._on(model, batch)
            losses[: len(batch)] += shares * own
            sums[: len(batch)] += shares[:, None] * gradients
        return losses, sums

    def _variance(self, cohort: Cohort, model: Model, full: Tensor) -> Tensor:
        sums, size = full.new_zeros(len(full)), self._run.setup.config.train.batch_size
        for batch, shares in self._batches(cohort, size) if size else ():
            errors = self._on(model, batch)[1] - full[: len(batch)]
            sums[: len(batch)] += shares * errors.square().sum(1)
        return sums

    def _probe(self, number: int, cohort: Cohort, w: Tensors, gradients: Tensor) -> float:
        """Take one step of each client's power iteration, and return the largest |H v|."""
        if number not in self._directions:
            self._directions[number] = cohort.rng.child("probe").normal(
                gradients.shape[1:], gradients
            )
        v = torch.nn.functional.normalize(self._directions[number])
        model = cohort.model(cohort.copies(self._run.strategy.model).weights | moved(w, _DELTA * v))
        product = (self._full(cohort, model)[1] - gradients) / _DELTA
        self._directions[number] = product + self._run.setup.config.train.weight_decay * v
        return float(self._directions[number].norm(dim=1).max())
