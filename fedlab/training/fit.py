"""Local training."""

from collections.abc import Collection, Iterator

import numpy as np
import torch

from fedlab.config.schema import Train
from fedlab.payload import Clients, Tensors, on_device
from fedlab.stacking.model import Model
from fedlab.training import optimizers
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import Oracle


def fit(
    cohort: Cohort,
    model: Model,
    oracle: Oracle,
    options: Train,
    memory: Tensors | None = None,
    head: Collection[str] = (),
) -> Tensors:
    """Trains `model`, and the optimizer's `memory` if given, in place. Returns reply scalars.

    The weights named in `head` step at a rate of their own.
    """
    if memory is None:
        memory = optimizers.blank_memory(options, model.parameters, (len(cohort),))
    device = cohort.data.splits["train"].x.device
    loss_sum = torch.zeros(len(cohort), dtype=torch.float64, device=device)
    for epoch in range(options.epochs):
        for batch in usable_batches(cohort, options.batch_size, epoch, options.shuffle):
            active = batch.view_of(model, training=True)
            if head:
                losses = _two_time_scales(active, batch, oracle, options, memory, head)
            else:
                losses, gradients = oracle(active, batch)
                optimizers.step(options, active.weights, gradients, memory)
            sums = loss_sum if len(batch) == len(cohort) else loss_sum[: len(batch)]
            sums.addcmul_(losses, batch.counts)
    used = _usable_samples(cohort, options.batch_size)
    seen = on_device(np.maximum(used * options.epochs, 1), device)
    return training_scalars(cohort, loss_sum / seen, options.batch_size)


def _two_time_scales(
    model: Model,
    batch: Batch,
    oracle: Oracle,
    options: Train,
    memory: Tensors,
    head: Collection[str],
) -> torch.Tensor:
    """The body leads. If they alternate, the head's gradient is taken at the new body."""
    losses, gradients = oracle(model, batch)
    if leading := {name: each for name, each in gradients.items() if name not in head}:
        optimizers.step(options, model.weights, leading, memory)
        gradients = oracle(model, batch)[1] if options.alternating else gradients
    if following := {name: each for name, each in gradients.items() if name in head}:
        faster = options.model_copy(update={"lr": options.lr * options.head_ratio})
        optimizers.step(faster, model.weights, following, memory)
    return losses


def usable_batches(
    cohort: Cohort, size: int | None, epoch: int = 0, shuffle: bool = False
) -> Iterator[Batch]:
    """Training batches, less those too small for batch statistics."""
    for batch in cohort.batches("train", size, epoch=epoch, shuffle=shuffle):
        if batch.x.shape[1] >= cohort.network.architecture.min_batch:
            yield batch


def _usable_samples(cohort: Cohort, size: int | None) -> Clients:
    sizes = cohort.data.splits["train"].sizes[cohort.clients]
    last = sizes % size if size else sizes
    return sizes - last * (last < cohort.network.architecture.min_batch)


def training_scalars(cohort: Cohort, losses: torch.Tensor, batch_size: int | None) -> Tensors:
    """A client that could use none of its samples has no weight in an average."""
    sizes, used = cohort.sizes().numpy(), _usable_samples(cohort, batch_size)
    scalars = {"num-examples": torch.from_numpy(sizes * (used > 0)), "loss": losses.double()}
    if cohort.network.architecture.min_batch > 1:
        scalars["total/skipped_samples"] = torch.from_numpy(sizes - used)
    return scalars
