"""Local training."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from fedlab.config.schema import Train
from fedlab.core.payload import Clients, Tensors
from fedlab.stacking.model import Model
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import GradientFn
from fedlab.training.optimizers import LocalOptimizer


@dataclass(frozen=True)
class LocalUpdate:
    """One step of local training: what is descended, and by which optimizer."""

    gradient: GradientFn
    optimizer: LocalOptimizer

    def step(self, model: Model, batch: Batch) -> Tensor:
        losses, gradients = self.gradient(model, batch)
        self.optimizer.step(model, gradients)
        return losses


@dataclass(frozen=True)
class TwoTimeScales(LocalUpdate):
    """The body steps first, and then the `head` at train.head_ratio times the rate."""

    head: Container[str]

    def step(self, model: Model, batch: Batch) -> Tensor:
        (losses, gradients), options = self.gradient(model, batch), self.optimizer.options
        if body := {name: each for name, each in gradients.items() if name not in self.head}:
            self.optimizer.step(model, body)
            gradients = self.gradient(model, batch)[1] if options.alternating else gradients
        if head := {name: each for name, each in gradients.items() if name in self.head}:
            faster = options.model_copy(update={"lr": options.lr * options.head_ratio})
            replace(self.optimizer, options=faster).step(model, head)
        return losses


def fit(cohort: Cohort, model: Model, update: LocalUpdate, batches: Iterable[Batch]) -> Tensors:
    """Train `model` in place, and return the scalars of the reply."""
    loss_sum, seen = cohort.data.splits["train"].like.new_zeros(2, len(cohort), dtype=torch.float64)
    for batch in batches:
        losses = update.step(batch.view_of(model, training=True), batch)
        is_whole = len(batch) == len(cohort)
        (loss_sum if is_whole else loss_sum[: len(batch)]).addcmul_(losses, batch.counts)
        (seen if is_whole else seen[: len(batch)]).add_(batch.counts)
    return training_scalars(
        cohort, loss_sum / seen.clamp(min=1), update.optimizer.options.batch_size
    )


def training_batches(cohort: Cohort, options: Train, epochs: range) -> Iterator[Batch]:
    """Return a round's batches. Under train.steps, that many stand for an epoch."""
    size, shuffle = options.batch_size, options.shuffle
    if options.steps:
        return cohort.steps(
            options.steps * len(epochs), size, shuffle, options.steps * epochs.start
        )
    return chain.from_iterable(usable_batches(cohort, size, e, shuffle) for e in epochs)


def steps_per_epoch(cohort: Cohort, options: Train) -> Clients:
    used, size = cohort.usable_samples(options.batch_size), options.batch_size
    if options.steps:
        return options.steps * np.minimum(used, 1)
    return -(-used // size) if size else np.minimum(used, 1)


def usable_batches(
    cohort: Cohort, size: int | None, epoch: int = 0, shuffle: bool = False
) -> Iterator[Batch]:
    """Training batches, less those too small for batch statistics."""
    for batch in cohort.batches("train", size, epoch=epoch, shuffle=shuffle):
        assert batch.sizes is not None
        # The clients come largest first, so those with too few samples are the last.
        if usable := int((batch.sizes >= cohort.network.architecture.min_batch).sum()):
            yield batch if usable == len(batch) else batch.first(usable)


def training_scalars(cohort: Cohort, losses: torch.Tensor, batch_size: int | None) -> Tensors:
    """A client that could use none of its samples has no weight in an average."""
    sizes, used = cohort.sizes().numpy(), cohort.usable_samples(batch_size)
    scalars = {"num-examples": torch.from_numpy(sizes * (used > 0)), "loss": losses.double()}
    if cohort.network.architecture.min_batch > 1:
        scalars["total/skipped_samples"] = torch.from_numpy(sizes - used)
    return scalars
