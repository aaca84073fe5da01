"""Gives a task the run's loss and scores, and tries the user's own on a few real samples."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedlab.config import catalog
from fedlab.core.metrics import RESERVED_METRICS, bare_name
from fedlab.core.payload import on_device
from fedlab.core.randomness import Stream
from fedlab.data.federated import FederatedData
from fedlab.models.architecture import Architecture
from fedlab.scoring.measure import Measure, Reports, Seen
from fedlab.scoring.measuring import seen_by
from fedlab.scoring.own import LossValue, own_measure
from fedlab.stacking.general import PlainNetwork
from fedlab.stacking.model import Model
from fedlab.support.errors import InputError, describe, listing, suggest
from fedlab.support.user_code import load_function
from fedlab.tasks.task import Task
from fedlab.training.cohort import Batch
from fedlab.training.collating import given_targets
from fedlab.training.own_loss import OwnLoss
from fedlab.training.tracing import Trace, require_outputs_first

_TRIED, _TRIED_NUMBERS = 16, 1 << 20  # samples, and their inputs


def equipped(
    task: Task, architectures: list[Architecture], data: FederatedData | None
) -> tuple[Task, list[str]]:
    """Return the task with its loss and measures, and notes. Real nodes keep their `data`."""
    config, notes = task.config, list[str]()
    _check_the_keys(task)
    references = [name for name in config.eval.metrics if ":" in name]
    trials = _trials(architectures, data) if data and (config.train.loss or references) else []
    own = [_own_measure(task, reference, trials, notes) for reference in references]
    if len({measure.name for measure in own}) < len(own):
        raise InputError("Two of eval.metrics have the same name.")
    if config.train.loss:
        like = torch.empty(0, dtype=getattr(torch, config.dtype), device=config.device)
        loss = OwnLoss(load_function("train.loss", config.train.loss), task.layout, like)
        for model, batch, place in trials:
            loss.examine(model, batch, place, task.torch_loss(model.network.architecture))
        if not (trials and loss.is_the_tasks_own):
            task, own = replace(task, own_loss=loss), [*own, LossValue(loss)]
    named = [name for name in config.eval.metrics if name in task.further_scores]
    return replace(task, measures=(*task.offered([*task.usual_scores, *named]), *own)), notes


def _check_the_keys(task: Task) -> None:
    config, layout = task.config, task.layout
    known = (*task.summed_scores, *task.usual_scores, *task.further_scores)
    for name in (name for name in config.eval.metrics if ":" not in name and name not in known):
        raise InputError(
            f"eval.metrics: the task {task.name} has no score {name}.{suggest(name, known)} It has "
            f"{listing(known, 12) or 'none'}. Name one of your own as my_file.py:NAME."
        )
    if not task.takes_own_code and (
        config.train.loss or any(":" in n for n in config.eval.metrics)
    ):
        raise InputError(f"The task {task.name} takes no loss or metric of your own.")
    if weights := config.train.class_weights:
        if layout.kind not in ("classes", "labels"):
            raise InputError(f"train.class_weights needs classes, and the task is {task.name}.")
        if weights != "balanced" and len(weights) != layout.outputs:
            raise InputError(
                f"train.class_weights needs {layout.outputs} weights, for "
                f"{listing(task.output_names)} in this order."
            )
    if (
        layout.kind == "any"
        and not config.train.loss
        and not (config.train.update and config.eval.metrics)
    ):
        raise InputError(
            "data.task=custom has no loss or score of its own. Give a loss, or a training loop "
            "and a metric."
        )


def _trials(
    architectures: list[Architecture], data: FederatedData
) -> list[tuple[Model, Batch, str]]:
    shards = data.splits["train"]
    client = int(shards.sizes.argmax())
    count = min(
        int(shards.sizes[client]), max(3, min(_TRIED, _TRIED_NUMBERS // int(np.prod(shards.shape))))
    )
    rows = np.linspace(0, shards.sizes[client] - 1, count).astype(np.int64)
    x, y = shards.gather(shards.starts[client] + rows[None])
    counts = on_device(np.array([count]), x.device)
    batch = Batch(x, y, x.new_full((1, count), 1 / count), counts, Stream.of(0))
    place = f"the training items {listing(rows, 3)} of client {data.clients[client]}"
    return [
        (
            Model(
                PlainNetwork(each, ""),
                {n: w[None].clone() for n, w in each.weights.items()},
                batch.rng,
                count >= each.min_batch,
            ),
            batch,
            place,
        )
        for each in architectures
    ]


def _own_measure(
    task: Task, reference: str, trials: list[tuple[Model, Batch, str]], notes: list[str]
) -> Measure:
    def arguments(seen: Seen, whole: bool) -> tuple[Any, Tensor]:
        assert seen.outputs.returned is not None
        y = given_targets(task.layout, seen.batch.y, seen.batch.x.dtype)
        outputs, y = (task.in_own_units(each[0]).clone() for each in (seen.outputs.returned, y))
        if whole:
            return outputs if seen.outputs.whole is None else seen.outputs.whole, y
        return outputs, y.long() if task.layout.kind in ("classes", "labels") else y

    name = reference.rpartition(":")[2]
    if name in _our_names() or bare_name(name) != name or name.startswith("baseline_"):
        theirs, name = name, "own_metric" if name == "loss" else f"own_{name}"
        notes.append(f"Your metric {theirs} is reported as {name}, since fedlab uses that name.")
    require_outputs_first(f"The metric {name}", metric := load_function("eval.metrics", reference))
    measure = own_measure(name, metric, arguments)
    for model, batch, place in trials:
        try:
            with torch.no_grad():
                outputs = model.frozen().outputs(batch.x)
                seen = seen_by(0, batch.x.shape[1], outputs, batch, task.arranged)
                with Trace(*(taken := measure.take(seen))):
                    rows = measure.rows([taken])
                measure.scores(Reports({0: rows}))
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"it raised {describe(error)}"
            raise InputError(f"The metric {Path(reference).name}, on {place}: {cause}") from error
    return measure


def _our_names() -> set[str]:
    tasks = [catalog.class_of("task", name) for name in catalog.posed_tasks()]
    scores = {name for task in tasks for name in (*task.usual_scores, *task.further_scores)}
    return scores | RESERVED_METRICS | {"own_loss", "epsilon", "name", "train", "test", "val"}
