"""Local training."""

from collections.abc import Iterator

import torch

from fedlab.config.schema import Train
from fedlab.payload import Tensors, on_device
from fedlab.stacking.model import Model
from fedlab.training import optimizers
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import Oracle


def fit(
    cohort: Cohort, model: Model, oracle: Oracle, options: Train, memory: Tensors | None = None
) -> Tensors:
    """Trains `model`, and the optimizer's `memory` if given, in place. Returns reply scalars."""
    if memory is None:
        memory = optimizers.blank_memory(options, model.parameters, (len(cohort),))
    device = cohort.data.splits["train"].x.device
    loss_sum = torch.zeros(len(cohort), dtype=torch.float64, device=device)
    seen = torch.zeros(len(cohort), dtype=torch.int64, device=device)
    for epoch in range(options.epochs):
        for batch in usable_batches(cohort, options.batch_size, epoch, options.shuffle):
            active = batch.view_of(model, training=True)
            losses, gradients = oracle(active, batch)
            optimizers.step(options, active.weights, gradients, memory)
            loss_sum[: len(batch)].addcmul_(losses, batch.counts)
            seen[: len(batch)].add_(batch.counts)
    return training_scalars(cohort, loss_sum / seen.clamp(min=1), seen // options.epochs)


def usable_batches(
    cohort: Cohort, size: int | None, epoch: int = 0, shuffle: bool = False
) -> Iterator[Batch]:
    """Training batches, less those too small for batch statistics."""
    for batch in cohort.batches("train", size, epoch=epoch, shuffle=shuffle):
        if batch.x.shape[1] >= cohort.network.architecture.min_batch:
            yield batch


def training_scalars(cohort: Cohort, losses: torch.Tensor, used: torch.Tensor) -> Tensors:
    """A client that `used` none of its samples has no weight in an average."""
    sizes = on_device(cohort.sizes().numpy(), used.device)
    scalars = {"num-examples": sizes * (used > 0), "loss": losses.double()}
    if cohort.network.architecture.min_batch > 1:
        scalars["total/skipped_samples"] = sizes - used
    return scalars
