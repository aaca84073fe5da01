"""A stack's whole local training in the kernels, for the objectives and optimizers they have."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import Any

import numpy as np
import torch

from fedlab.config.schema import Train
from fedlab.core.payload import Clients, Tensors, under
from fedlab.core.randomness import Stream
from fedlab.stacking.kernels.program import Program
from fedlab.stacking.model import Model
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.compiled_steps import Steps, has_samples_for, steps_at_once, take_steps
from fedlab.training.feature_term import LoadedTerm
from fedlab.training.fit import training_scalars
from fedlab.training.gradients import GradientFn
from fedlab.training.objective import LinearTerm, Objective, Only, ProximalTerm, SumInto
from fedlab.training.optimizers import OUR_OWN, LocalOptimizer
from fedlab.training.term_check import compare_forms

_OUT_OF_ORDER = {
    (Only, ProximalTerm),
    (SumInto, Only),
    (ProximalTerm, SumInto),
    (LinearTerm, SumInto),
}
_ROWS = 1 << 18  # whose order is drawn at a time


@dataclass(frozen=True)
class CompiledFit:
    cohort: Cohort
    model: Model
    program: Program
    loss: str
    options: Train
    trained: frozenset[str]
    stacks: dict[str, Tensors]
    pull: float
    term: LoadedTerm | None

    @classmethod
    def of(
        cls, cohort: Cohort, model: Model, objective: GradientFn, optimizer: LocalOptimizer
    ) -> "CompiledFit | None":
        """Return None if the kernels lack a part of this training."""
        options, architecture = optimizer.options, model.network.architecture
        if type(objective) is not Objective or not (loss := objective.shortcut):
            return None
        if type(optimizer) is not LocalOptimizer or options.optimizer not in OUR_OWN:
            return None
        program, trained = model.network.program(True, loss), frozenset(architecture.trainable)
        if not program or trained - program.names or not _has_terms(objective):
            return None
        if options.has_two_time_scales or architecture.gradient_hooks:
            return None
        state, terms = optimizer.state, {type(each): each for each in objective.transforms}
        written = {"momenta": under("momentum", state), "variances": under("variance", state)}
        read, pull = {"weights": model.all_weights}, 0.0
        for term in terms.values():
            match term:
                case Only(names):
                    trained = frozenset(name for name in trained if name in names)
                case SumInto(sums):
                    written["sums"] = sums
                case LinearTerm(slopes):
                    read["slopes"] = slopes
                case ProximalTerm(anchor, pull):
                    read["anchors"] = anchor
        changed = [model.parameters, *written.values()]
        if not program.takes(len(cohort), *read.values(), *changed):
            return None
        if not all(_is_each_clients_own(each, model) for each in changed):
            return None
        stacks = read | written | {"steps": under("steps", state)}
        if not _has_state(options, stacks, trained, len(cohort)):
            return None
        loaded = None
        if objective.term:
            if program.has_features and loss == "cross_entropy":
                loaded = objective.term.load(program, cohort.data.splits["train"].like)
            if loaded is None:
                return None
            compare_forms(objective, loaded, program, cohort, model)
        return cls(cohort, model, program, loss, options, trained, stacks, pull, loaded)

    def on_stored_samples(self, epochs: range) -> Tensors | None:
        """Train straight from the store, unless the kernels cannot read it."""
        parts = self._stored_steps(epochs)
        return None if parts is None else self._fit(parts)

    def summed(self, epochs: range) -> tuple[Tensors, Tensors] | None:
        """Return the scalars, and the sum of the clients' changes weighted by their samples.

        The model is one for all clients, and stays as it is. The result is None if the training
        is too long for one call, if it has other cores to share it with, or if a client diverges.
        """
        parts = list(islice(self._stored_steps(epochs) or (), 2))
        if len(parts) != 1 or self.program.threads((steps := parts[0]).rows.shape) > 1:
            return None
        if steps_at_once(self.program, steps) < steps.rows.shape[1]:
            return None
        weights = self.model.parameters
        changes = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        stacks = self.stacks | {"starts": self.stacks["weights"], "changes": changes}
        scalars = replace(self, stacks=stacks)._fit(parts, self.cohort.sizes().numpy())
        return (scalars, changes) if np.isfinite(scalars["loss"].numpy()).all() else None

    def _stored_steps(self, epochs: range) -> Iterator[Steps] | None:
        shards = self.cohort.data.splits["train"]
        is_as_stored = shards.is_in_memory and self.model.network.architecture.scaling is None
        if not (is_as_stored and shards.x.is_contiguous()):
            return None
        if not has_samples_for(self.program, self.loss, shards.x, shards.y):
            return None
        tables = self._counted(epochs) if self.options.steps else self._epochs(epochs)
        return (Steps(shards.x, shards.y, *each) for each in _joined(tables))

    def on_batches(self, batches: Iterable[Batch]) -> Tensors:
        def steps_of(batch: Batch) -> Steps:
            steps = Steps.of(self.program, batch.view_of(self.model), batch)
            assert has_samples_for(self.program, self.loss, steps.x, steps.y)
            return steps

        return self._fit(map(steps_of, batches))

    def _fit(self, parts: Iterable[Steps], shares: Clients | None = None) -> Tensors:
        options, (losses, seen) = self.options, np.zeros((2, len(self.cohort)))
        settings: dict[str, Any] = {"rate": options.lr, "momentum": options.momentum}
        settings |= {"pull": self.pull, "decay": options.weight_decay, "clip": options.clip or 0.0}
        for steps in parts:
            given = self.program, self.loss, steps, self.trained, self.stacks, options.optimizer
            losses[: len(steps.rows)] += take_steps(*given, self.term, shares, **settings)
            seen[: len(steps.rows)] += steps.counts.sum(1)
        means = torch.from_numpy(losses / np.maximum(seen, 1))
        return training_scalars(self.cohort, means, options.batch_size)

    def _epochs(self, epochs: range) -> Iterator[list[Any]]:
        """Yield the rows, the counts and the dropout keys of the batches of `Cohort.batches`."""
        cohort = self.cohort
        sizes = cohort.data.splits["train"].sizes[cohort.clients]
        if not (longest := int(sizes.max())):
            return
        size = min(self.options.batch_size or longest, longest)
        firsts = np.arange(0, longest, size)
        counts = np.minimum(np.maximum(sizes[:, None] - firsts, 0), size)
        for epoch in epochs:
            rows = np.zeros((len(sizes), len(firsts) * size), np.int64)
            rows[:, :longest] = cohort.epoch_rows(epoch, self.options.shuffle)
            noises = (cohort.rng.child("train", epoch, step) for step in range(len(firsts)))
            yield [rows.reshape(*counts.shape, size), counts, self._keys(noises, len(firsts))]

    def _counted(self, epochs: range) -> Iterator[list[Any]]:
        """The same for `Cohort.steps`."""
        options, clients = self.options, len(self.cohort)
        assert options.steps
        steps = range(options.steps * epochs.start, options.steps * epochs.stop)
        plans = self.cohort.step_plans(steps, options.batch_size, options.shuffle)
        longest = int(self.cohort.sizes().max())
        for step, plan in zip(steps, plans):
            rows = np.zeros((clients, 1, min(options.batch_size or longest, longest)), np.int64)
            counts, (active, width) = np.zeros((clients, 1), np.int64), plan.rows.shape
            rows[:active, 0, :width], counts[:active, 0] = plan.rows, plan.counts
            yield [rows, counts, self._keys([self.cohort.rng.child("steps", step)], 1)]

    def _keys(self, noises: Iterable[Stream], steps: int) -> Any:
        if not self.program.dropouts:
            return np.empty((len(self.cohort), steps, 0), np.uint64)
        return np.stack([self.program.dropout_keys(each, len(self.cohort)) for each in noises], 1)


def _has_terms(objective: Objective) -> bool:
    """The kernels sum a gradient before they add terms to it, and change only what trains."""
    kinds = [type(each) for each in objective.transforms]
    if len(set(kinds)) < len(kinds) or not set(kinds) <= {Only, SumInto, LinearTerm, ProximalTerm}:
        return False
    return not any(pair in _OUT_OF_ORDER for pair in combinations(kinds, 2))


def _has_state(
    options: Train, stacks: dict[str, Tensors], trained: frozenset[str], clients: int
) -> bool:
    """Return whether a method's own optimizer state holds all that the kernels will write to."""
    needed = ["momenta"] * bool(options.momentum)
    needed += ["momenta", "variances", "steps"] * (options.optimizer == "adam")
    counts = ((c.dtype, c.shape, c.is_contiguous()) for c in stacks["steps"].values())
    are_counts = all(each == (torch.int64, (clients,), True) for each in counts)
    return are_counts and all(trained <= stacks[slot].keys() for slot in needed)


def _is_each_clients_own(tensors: Tensors, model: Model) -> bool:
    return all(
        tensor.shape == model.weights[name].shape and tensor.is_contiguous()
        for name, tensor in tensors.items()
        if name in model.weights
    )


def _joined(tables: Iterator[list[Any]]) -> Iterator[list[Any]]:
    """Join consecutive tables, so that a client's weights are loaded once for all of them."""
    for first in tables:
        more = list(islice(tables, _ROWS // first[0].size))
        yield [np.concatenate(parts, 1) for parts in zip(first, *more)] if more else first
