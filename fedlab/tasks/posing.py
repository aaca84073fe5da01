"""Targets that are more than a column of labels, as a task looks at them."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from fedlab.config import catalog
from fedlab.config.schema import Config
from fedlab.core.disclosure import Refusal
from fedlab.data.keys import MOST_CLASSES, TaskKeys
from fedlab.readers.dataset import Dataset, Samples
from fedlab.readers.layout import SampleLayout
from fedlab.readers.targets import TargetFacts
from fedlab.support.errors import InputError, listing
from fedlab.tasks.texts import tokenized


@dataclass(frozen=True)
class Targets:
    layout: SampleLayout
    facts: TargetFacts
    keys: TaskKeys
    input_shape: tuple[int, ...]  # of the first input
    named_classes: int  # how many the data itself names
    has_own_loss: bool  # or a training loop

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.target.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def are_integers(self) -> bool:
        """Whether their type says so. Floats may be whole numbers by chance."""
        return self.layout.target.dtype != "float"

    def posed(self, **fields: Any) -> SampleLayout:
        return self.layout.model_copy(update=fields)

    def as_classes(self, task: str, **fields: Any) -> SampleLayout:
        """Labels are the positions of a model's outputs, as in torch."""
        low, high = self.facts.low, self.facts.high
        self.require(self.facts.is_whole, task, "whole numbers")
        if low.value < 0:
            raise InputError(
                f"{low.place}: its label is {low.value:g}. Classes are numbered from 0. If the "
                "targets are numbers to predict, set data.task=regression."
            )
        stated = self.keys.classes or self.named_classes
        if self.named_classes not in (0, stated):
            raise InputError(f"data.classes={stated}, but the data names {self.named_classes}.")
        if high.value >= (limit := stated or MOST_CLASSES):
            raise InputError(
                f"{high.place}: its label is {high.value:g}, and there are at most {limit:,} "
                "classes, numbered from 0. If it marks a pixel or token to skip, name it in "
                "data.ignore_label."
            )
        outputs = stated or int(max(high.value, 1)) + 1
        return self.posed(kind="classes", outputs=outputs, may_be_wider=not stated, **fields)

    def require(self, condition: object, task: str, wanted: str) -> None:
        if not condition:
            raise InputError(f"data.task={task} needs targets that are {wanted}. {self.described}")

    @property
    def described(self) -> str:
        facts = self.facts
        kind = "0 or 1" if facts.is_binary else "whole numbers" if facts.is_whole else "fractions"
        kind = "text" if self.layout.target.dtype == "text" else kind
        below = ", some of them negative" if facts.is_whole and facts.low.value < 0 else ""
        return f"A target has shape {self.shape}, and holds {kind}{below}."


def pose(config: Config, dataset: Dataset, is_on_a_node: bool) -> Dataset:
    """Return the data set with its targets as the task that they pose reads them."""
    if dataset.texts:
        return tokenized(config, dataset)
    keys = config.data
    assert isinstance(keys, TaskKeys)
    assert dataset.layout is not None
    if labels_are_private := is_on_a_node or config.privacy.name != "none":
        keys.require_task("On real nodes" if is_on_a_node else "Under privacy")
        if dataset.layout.target.dtype == "text":
            raise Refusal("Labels that are text would decide the classes. Number them from 0.")
    layout = dataset.layout.model_copy(update={"ignored": keys.ignored})
    shape = layout.inputs[0].shape if layout.inputs else dataset.train.shape
    facts = reduce(add, (_facts(part, layout) for part in (dataset.train, dataset.test) if part))
    names = dataset.classes if layout.inputs else []  # a file's reader has found none
    targets = Targets(
        layout, facts, keys, shape, len(names), bool(config.train.loss or config.train.update)
    )
    name = _recognised(targets) if keys.task == "auto" else keys.task
    if name != "classification" and layout.target.dtype == "text":
        raise InputError("Labels that are text are for data.task=classification.")
    layout = catalog.class_of("task", name).posed(targets)
    layout = layout.model_copy(update={"task": layout.task or name})
    if layout.task == "regression":
        dataset = replace(
            dataset, train=_flat(dataset.train), test=dataset.test and _flat(dataset.test)
        )
    if layout.kind != "classes" or layout.positions:
        return replace(dataset, layout=layout, classes=[""])
    if labels_are_private or not names:  # names may be anyone's
        names = [str(place) for place in range(layout.outputs)]
    train, test = _labelled(dataset.train, layout), dataset.test and _labelled(dataset.test, layout)
    return replace(dataset, train=train, test=test, classes=names, layout=layout)


def _facts(samples: Samples, layout: SampleLayout) -> TargetFacts:
    assert samples.values is not None
    return samples.facts or TargetFacts.of(
        samples.values, samples.x, layout.ignored, lambda row: f"Sample {row}"
    )


def _recognised(targets: Targets) -> str:
    tasks = catalog.posed_tasks()
    likely = [name for name in tasks if catalog.class_of("task", name).recognises(targets)]
    if len(likely) != 1:
        raise InputError(
            f"{targets.described} Say which task that is with data.task, which may be: "
            f"{listing(likely or tasks)}."
        )
    return likely[0]


def _flat(samples: Samples) -> Samples:
    return replace(samples, values=np.ravel(np.asarray(samples.values)))


def _labelled(samples: Samples, layout: SampleLayout) -> Samples:
    assert samples.values is not None
    y = samples.values.argmax(1) if layout.is_one_hot else samples.values.ravel().astype(np.int64)
    if (y < 0).any():
        raise InputError(
            f"A sample's label is {y.min()}. Leave out the samples that have no class."
        )
    reads_targets = samples.reads_targets and not layout.is_one_hot
    return replace(samples, y=y, values=None, reads_targets=reads_targets)
