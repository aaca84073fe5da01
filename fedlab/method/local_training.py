"""How `Client.fit` follows the run's keys: its batches, and a training loop of the user's own."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.setup import Setup
from fedlab.stacking.model import Model
from fedlab.support.user_code import load_function
from fedlab.tasks.labels import LabelTask
from fedlab.training.augmentation import Augmentation
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.compiled_fit import CompiledFit
from fedlab.training.fit import (
    LocalUpdate,
    fit,
    steps_per_epoch,
    training_batches,
    training_scalars,
)
from fedlab.training.objective import Objective
from fedlab.training.own_loop import OwnLoop, Samples

_AT_ONCE = 1 << 20  # numbers


class LocalTraining:
    def __init__(self, setup: Setup) -> None:
        self._task, self._options, layout = setup.task, setup.config.train, setup.task.layout
        augment, shape = setup.config.augment, setup.architectures[0].input_shape
        self._augmentation = Augmentation.of(augment, shape, layout)
        update = self._options.update
        self.loop = OwnLoop(load_function("train.update", update), layout) if update else None
        keys = [
            f"train.{key}"
            for key in ("steps", "clip", "update", "class_weights")
            if getattr(self._options, key)
        ]
        keys += [f"augment.{key}" for key in ("crop", "flip") if getattr(augment, key)]
        # The keys that the method has yet to honour, by calling `fit` and `task_loss`.
        self.awaiting_fit = keys
        self.awaiting_loss = ["train.loss"] * bool(setup.task.own_loss and not update)
        self.awaiting_loss += ["train.class_weights"] * bool(self._options.class_weights)

    def batches(self, cohort: Cohort, epochs: range) -> Iterator[Batch]:
        return self._prepared(cohort, training_batches(cohort, self._options, epochs))

    def privately(self, cohort: Cohort, model: Model, update: LocalUpdate) -> Tensors:
        private = cohort.private_training
        update = replace(update, gradient=partial(private.gradient, update.gradient))
        scalars = fit(cohort, model, update, self._prepared(cohort, private.batches()))
        return {name: value for name, value in scalars.items() if name != "loss"}

    def _prepared(self, cohort: Cohort, batches: Iterator[Batch]) -> Iterator[Batch]:
        if self._augmentation:
            batches = map(self._augmentation, batches)
        return self.weighted(cohort, batches)

    def weighted(self, cohort: Cohort, batches: Iterator[Batch]) -> Iterator[Batch]:
        if self._options.class_weights:
            assert isinstance(self._task, LabelTask)
            weights = self._task.class_weights(cohort)
            batches = (replace(batch, class_weights=weights[: len(batch)]) for batch in batches)
        return batches

    def in_kernels(self, compiled: CompiledFit, epochs: range) -> Tensors:
        scalars = None if self._augmentation else compiled.on_stored_samples(epochs)
        return scalars or compiled.on_batches(self.batches(compiled.cohort, epochs))

    def in_own_loop(
        self, cohort: Cohort, model: Model, objective: Objective, epochs: int
    ) -> Tensors:
        assert self.loop is not None
        size, loss, shards = self._options.batch_size, None, cohort.data.splits["train"]
        used = int(cohort.usable_samples(size)[0])
        is_plain = shards.is_in_memory and not (self._augmentation or self._options.steps)

        def batches(turn: int) -> Iterator[Samples]:
            own = range(turn * epochs, (turn + 1) * epochs)
            if not is_plain or used * math.prod(shards.shape) > _AT_ONCE:
                return ((batch.x, batch.y) for batch in self.batches(cohort, own))
            # A small client's epoch is read in one go, and the loop's loader cuts it into batches.
            orders = (cohort.epoch_rows(epoch, self._options.shuffle) for epoch in own)
            return (shards.gather(rows[:, :used]) for rows in orders)

        def item(row: int) -> Samples:
            # Drawn from the loop's own generator, so that each reading is transformed anew.
            rng = Stream.of(int(torch.randint(2**62, ())))
            x, y = shards.gather(shards.starts[cohort.clients, None] + row, None, rng)
            batch = Batch(x, y, x.new_ones(1, 1), torch.ones(1, dtype=torch.int64), rng)
            batch = self._augmentation(batch) if self._augmentation else batch
            return batch.x, batch.y

        if length := int(steps_per_epoch(cohort, self._options)[0]) * epochs:
            loss = self.loop.train(cohort, model, objective, batches, item, length, size)
        scalars = training_scalars(cohort, torch.tensor([loss or 0.0], dtype=torch.float64), size)
        return {name: v for name, v in scalars.items() if name != "loss" or loss is not None}
