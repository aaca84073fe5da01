"""`fedlab audit`: how much a finished run's model reveals of who was in its training data."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedlab.checking.membership import Separation
from fedlab.composing.objects import Objects
from fedlab.composing.recipes import RecipeConfig, compose_any
from fedlab.config.deciding import MOVABLE_KEYS
from fedlab.config.schema import Config
from fedlab.core.devices import check_device
from fedlab.core.intervals import Estimate
from fedlab.core.randomness import Stream
from fedlab.core.workers import repeatable_arithmetic
from fedlab.data.federated import FederatedData
from fedlab.jobs.federated.origin import require_same_data
from fedlab.jobs.federated.saved_run import SavedRun, saved_settings
from fedlab.models.build import starting_as
from fedlab.report.display import Display
from fedlab.runs.checkpoints import Checkpoints
from fedlab.runs.folder import RunFolder
from fedlab.runs.result import aligned
from fedlab.support.errors import InputError
from fedlab.support.spreadsheets import csv_text
from fedlab.support.user_code import giving
from fedlab.tasks.lookup import load_data, models_task
from fedlab.tasks.own_code import equipped

_KEYS = (
    *("data.path", "data.test_file", "data.schema", "data.encoding", "model.weights", "device"),
    *("data.factory", "model.factory", "method.factory", *MOVABLE_KEYS),
)
_LEAST_UNITS = 10  # on each side, for an interval that keeps its promise
_MOST_SHOWN = 20  # clients in the text
ByDetector = dict[str, Separation]


@dataclass(frozen=True)
class Audit:
    """Each figure is an AUROC with its 95% interval, by detector. Chance is 0.5."""

    overall: dict[str, Estimate]
    before: dict[str, Estimate]  # the same for the model before any training
    clients: dict[str, dict[str, Estimate]]  # those that have enough samples
    reveals: bool  # whether some detector is clearly above both chance and `before`
    notes: list[str]

    @property
    def strongest(self) -> str:
        return max(self.overall, key=lambda name: self.overall[name].value)

    @property
    def text(self) -> str:
        best = self.strongest
        verdict = (
            "The model reveals who was in its training data."
            if self.reveals
            else "These attacks find no clear sign of who was in the training data. A stronger one "
            "may."
        )
        rows = [[n, f"{own:.3f}", f"{self.before[n]:.3f}"] for n, own in self.overall.items()]
        columns = ["Detector", "The model", "Before training"]
        lines = aligned("AUROC of membership, where 0.5 is chance", columns, rows)
        if ranked := sorted(self.clients, key=lambda name: -self.clients[name][best].value):
            rows = [[name, f"{self.clients[name][best]:.3f}"] for name in ranked[:_MOST_SHOWN]]
            title = f"The {len(rows)} most exposed" if len(ranked) > len(rows) else "The clients"
            lines += ["", *aligned(f"{title}, by {best}", ["Client", "The model"], rows)]
        return "\n".join([verdict, "", *lines, *[""] * bool(self.notes), *self.notes])

    def to_csv(self) -> str:
        parts = [("all", "", self.overall), ("before training", "", self.before)]
        parts += [("client", name, own) for name, own in self.clients.items()]
        rows = [[scope, who, n, *each] for scope, who, own in parts for n, each in own.items()]
        return csv_text([["scope", "client", "detector", "auroc", "low", "high"], *rows])


def audit(
    folder: str | os.PathLike[str],
    *overrides: str,
    samples: int = 2000,
    model: Any = None,
    data: Any = None,
    test: Any = None,
    loss: Any = None,
    metrics: Any = None,
    local_update: Any = None,
) -> Audit:
    """Attack a finished run's model with each client's training and held-out samples.

    A client gives at most `samples` of each. Pass the same objects as to `run`.
    """
    if not isinstance(samples, int) or samples < _LEAST_UNITS:
        raise InputError(f"samples should be a whole number from {_LEAST_UNITS}, not {samples}.")
    run_folder = RunFolder(Path(folder).expanduser())
    with Display(quiet=True).showing_log(), repeatable_arithmetic():
        config = _config_of(run_folder, overrides)
        given = Objects(model, data, test, loss, metrics, local_update).matched_to(config.as_dict())
        with giving(given), starting_as(run_folder.path):
            run, held = SavedRun(run_folder, config), load_data(config)
            if not (checkpoint := Checkpoints(run_folder.path).latest()):
                raise InputError(f"{folder} has no checkpoint, by which to check its data.")
            require_same_data(checkpoint.origin, config, held)
            with torch.no_grad():
                return _audited(run, held.unpooled(), samples)


def _config_of(folder: RunFolder, overrides: tuple[str, ...]) -> Config:
    keys, saved = saved_settings(folder, overrides, _KEYS, "an audit")
    config = compose_any(keys, saved)
    if isinstance(config, RecipeConfig):
        raise InputError(
            "An audit is for a federated run. For any language model, use method=aeca."
        )
    if config.engine == "deploy":
        raise InputError(
            "The samples of a deployed run are on its nodes. Audit a simulation with the same keys."
        )
    if models_task(config).why_no_predictions(config):
        raise InputError(f"method={config.method.name} has no model of samples to audit.")
    check_device(config.device)
    return config


def _audited(run: SavedRun, data: FederatedData, most: int) -> Audit:
    # A test set from another source or a later time may differ in more than its membership.
    is_apart = "data.test" in data.idle_keys or bool(getattr(run.setup.config.data, "time", None))
    held_out = "val" if "data.test" in data.idle_keys and "val" in data.splits else "test"
    found = dict(_by_client(run, data, held_out, most))
    if not found:
        raise InputError("No client has both training samples and held-out ones.")
    sizes = np.minimum(data.sizes[held_out][list(found)], most).tolist()
    after, before = (
        {name: Separation.pooled([own[name] for own in side], sizes) for name in side[0]}
        for side in zip(*found.values())
    )
    if after["loss"].units < _LEAST_UNITS:
        raise InputError(
            f"An audit needs {_LEAST_UNITS} independent samples that were trained on, and as many "
            "that were held out."
        )
    level = 1 - 0.05 / len(after)  # so that trying several detectors raises no more false alarms
    reveals = any(
        own.estimate(level).low > 0.5 and own.exceeds(before[name], level)
        for name, own in after.items()
    )
    clients = {
        data.clients[client]: _estimates(own)
        for client, (own, _) in found.items()
        if own["loss"].units >= _LEAST_UNITS
    }
    notes = ["Each client's own model was attacked."] * run.summary["personalised"]
    if small := len(data.clients) - len(clients):
        notes.append(
            f"{small:,} of {len(data.clients):,} clients have no figure of their own, which needs "
            f"{_LEAST_UNITS} independent training samples and as many held-out ones."
        )
    if is_apart and held_out == "test":
        notes.append(
            "The test samples come from another file or a later time. If they differ from the "
            "training samples in kind, that looks like membership too."
        )
    return Audit(_estimates(after), _estimates(before), clients, reveals, notes)


def _by_client(
    run: SavedRun, data: FederatedData, held_out: str, most: int
) -> Iterator[tuple[int, tuple[ByDetector, ByDetector]]]:
    """Yield how well each detector does on a client, with the run's model and with its first."""
    setup, sides = run.setup, ("train", held_out)
    detect = equipped(setup.task, setup.architectures, None)[0].detectors(data)
    for client in np.flatnonzero(np.all([data.sizes[s] > 0 for s in sides], 0)).tolist():
        rng = Stream.of(setup.config.seed, 0, np.array([client])).child("audit").generator()
        after, before, groups = defaultdict(list), defaultdict(list), []
        for side in sides:
            shards = data.splits[side]
            rows = shards.starts[client] + np.sort(rng.permutation(shards.sizes[client])[:most])
            numbers = data.groups.get(side, range(len(shards.y)))
            groups.append(np.array([numbers[row] for row in rows]))
            cohort = run.cohort(client, shards, rows)
            models = run.model(cohort)[0], cohort.shared_model(cohort.network.architecture.weights)
            now, then = (detect(cohort, each) for each in models)
            if cohort.network.architecture.backbone:  # which knows what is easy anyway
                now["loss_drop"], then["loss_drop"] = now["loss"] - then["loss"], 0 * then["loss"]
            if not all(np.isfinite(each).all() for each in now.values()):
                raise InputError(f"The model gives {data.clients[client]} no finite loss.")
            for name in now:
                after[name].append(now[name])
                before[name].append(then[name])
        ours, first = (
            {name: Separation.of(own[0], own[1], groups) for name, own in scores.items()}
            for scores in (after, before)
        )
        yield client, (ours, first)


def _estimates(found: ByDetector) -> dict[str, Estimate]:
    return {name: each.estimate() for name, each in found.items()}
