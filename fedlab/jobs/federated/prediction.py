"""A finished run's model, applied to new samples."""

import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
from torch import Tensor

from fedlab.composing.objects import Objects
from fedlab.composing.recipes import RecipeConfig, compose_any, recipe_for
from fedlab.config import catalog
from fedlab.config.overrides import split
from fedlab.config.schema import Config
from fedlab.core.devices import check_device
from fedlab.core.payload import Broadcast, Tensors, under
from fedlab.core.workers import repeatable_arithmetic
from fedlab.data.datasets.new_items import new_items
from fedlab.data.federated import FederatedData, Shards
from fedlab.data.new_samples import NewSamples, read_new
from fedlab.engines.row_file import DamagedRows
from fedlab.engines.states import StateTable
from fedlab.jobs.federated.best import read_best
from fedlab.jobs.federated.origin import require_same_model
from fedlab.method.answering import PREDICTOR, first_state, methods_own, predictors_state
from fedlab.method.client import Client
from fedlab.method.lookup import method_of
from fedlab.models.build import build_architectures, starting_as
from fedlab.readers.dataset import Indices
from fedlab.report.display import Display
from fedlab.runs.checkpoints import Checkpoint, Checkpoints
from fedlab.runs.folder import RunFolder
from fedlab.runs.inputs import Inputs
from fedlab.runs.result import Predictions
from fedlab.setup import Setup
from fedlab.stacking.general import PlainNetwork
from fedlab.support.errors import InputError, describe, listing, suggest
from fedlab.support.user_code import giving
from fedlab.tasks.lookup import make_task, models_task
from fedlab.tasks.texts import new_texts
from fedlab.training.cohort import Cohort

log = logging.getLogger(__name__)
_KEYS = (
    *("model.factory", "method.factory", "device", "data.keep"),
    *("data.decimal", "data.sheet", "data.encoding", "data.columns", "data.missing_codes"),
)


def predict(
    folder: str | os.PathLike[str],
    file: Any,
    *overrides: str,
    client: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    model: Any = None,
) -> Predictions:
    """Predict with the global model, that of `client`, or that of the client each row names.

    `file` is a path, a Dataset, an array or a list of texts. `weights` is a personal model that a
    deployed run left on its node. `model` is needed again if the run was given one.
    """
    path = Path(file).expanduser() if isinstance(file, str | os.PathLike) else None
    with Display(quiet=True).showing_log(), repeatable_arithmetic(), torch.no_grad():
        config = _config_of(run_folder := RunFolder(Path(folder).expanduser()), overrides)
        if isinstance(config, RecipeConfig):
            if client is not None or weights or not run_folder.is_complete():
                raise InputError(f"{folder} should hold a finished run. It has no clients.")
            if path is None:
                raise InputError(f"method={config.method.name} predicts for a file.")
            return recipe_for(config.method.name).predict(config, run_folder.path, path)
        with (
            giving(Objects(model=model).matched_to(config.as_dict())),
            starting_as(run_folder.path),
        ):
            run = _Run(run_folder, config)
        inputs, setup = run.inputs, run.setup
        if getattr(config.data, "is_text", False):
            new = new_texts(path or file, config)
        elif path:
            new = read_new(path, config, inputs.shape, inputs.from_images, inputs.profile)
        elif inputs.profile:
            raise InputError("This run learnt from a table, so name a file with its columns.")
        else:
            new = new_items(file, config, inputs.shape, setup.task.layout)
        for note in new.notes:
            log.warning("%s", note)
        names = [str(client)] * len(new.places) if client is not None else new.clients
        if not run.summary["personalised"]:
            names = [setup.clients[0] if client is None else str(client)] * len(new.places)
        elif names is None or (weights and len(set(names)) > 1):
            raise InputError(
                f"Each client has its own model. Add --client: {listing(setup.clients)}."
            )
        return _predictions(run, new, names, Path(weights).expanduser() if weights else None, path)


def _predictions(
    run: "_Run", new: NewSamples, names: list[str], weights: Path | None, path: Path | None
) -> Predictions:
    task, store, owners = run.setup.task, new.stored(run.setup.like), np.array(names)
    order, parts, details = list[int](), list[tuple[Any, Any]](), dict[str, list[str]]()
    for name in dict.fromkeys(names):
        order += (rows := np.flatnonzero(owners == name)).tolist()
        for outputs, explained in run.outputs(name, store, rows, weights):
            if not (finite := outputs.isfinite().all(1)).all():
                row = new.places[order[sum(len(v) for v, _ in parts) + int(finite.int().argmin())]]
                raise InputError(
                    f"{path or 'The data'}, row {row}: the model gives no finite result."
                )
            parts.append(task.decode(outputs.cpu().double()))
            for column, cells in explained.items():
                details.setdefault(column, []).extend(cells)
    values, probabilities = (
        None if own[0] is None else np.concatenate(own)[np.argsort(order)] for own in zip(*parts)
    )
    assert values is not None
    has_columns = task.layout.kind != "classes" and values.shape[1:] == (task.layout.outputs,)
    classes = task.output_names if has_columns else task.classes
    details = {name: [cells[n] for n in np.argsort(order)] for name, cells in details.items()}
    return Predictions(new.places, values, classes, probabilities, details)


class _Run:
    def __init__(self, folder: RunFolder, config: Config) -> None:
        self.folder, self.summary = folder.path, folder.read_summary()
        self.inputs = Inputs.read(folder.path)
        if (
            self.summary.get("status") not in ("completed", "interrupted")
            or "clients" not in self.summary
        ):
            raise InputError(f"The run in {folder.path} has not ended well. Try fedlab resume.")
        classes, clients = self.summary["classes"], self.summary["clients"]
        architectures = build_architectures(
            config, self.inputs.shape, len(classes), "", self.inputs.layout
        )
        sizes = {split: np.array([each[split] for each in clients]) for split in ("train", "test")}
        names = [each["name"] for each in clients]
        # Release 0.1.0 did not record the task.
        posed = self.summary.get("task") or ("classification" if classes else "regression")
        task = make_task(
            config, posed, classes, self.inputs.profile, self.inputs.layout, architectures
        )
        self.setup = Setup(config, task, names, architectures, sizes)
        require_same_model(self.inputs.signature, self.setup)
        self._round = self.summary.get("best_round") or self.summary["rounds"]
        self._method = method_of(config.method).for_run(self.setup)
        self._client: Client = self._method.client(self.setup)

    def outputs(
        self, name: str, store: Shards, rows: Indices, weights: Path | None
    ) -> Iterator[tuple[Tensor, dict[str, list[str]]]]:
        """Yield each batch's outputs, and the method's further columns."""
        setup, client = self.setup, self._client
        if name not in setup.clients:
            raise InputError(
                f"There is no client {name!r}.{suggest(name, setup.clients)} The clients are "
                f"{listing(setup.clients)}."
            )
        index = setup.clients.index(name)
        own = store.taken(rows, len(rows) * (np.arange(len(setup.clients)) == index))
        data = FederatedData(
            {"test": own}, setup.classes, setup.clients, "", [], layout=self.inputs.layout
        )
        network = PlainNetwork(setup.architecture_of(index), "")
        cohort = Cohort(np.array([index]), self._round, setup.config.seed, data, network)
        saved, state = self._weights(index, weights), None
        if type(client).predictor is Client.predictor:
            model = cohort.shared_model(saved)
        else:
            received, state = self._from_the_checkpoint(index, saved)
            if weights and setup.config.engine == "deploy":
                state |= self._from_the_node(weights, index, predictors_state(client, state))
            model = client.predictor(cohort, received, state)
        try:
            for batch in cohort.batches("test"):
                outputs = setup.task.predicted(batch.view_of(model), batch.x)
                yield outputs, {} if state is None else client.explain(state, batch.x[0], outputs)
        except InputError:
            raise
        except (ValueError, RuntimeError) as error:  # as from a model that needs several rows
            raise InputError(
                f"The model fails on these {len(rows):,} samples: {describe(error)}"
            ) from error

    def _weights(self, index: int, given: Path | None) -> Tensors:
        personal = self.summary["personalised"]
        path = given or self.folder / (
            f"personal/client-{index}.safetensors" if personal else "model.safetensors"
        )
        if personal and not given and self.setup.config.engine == "deploy":
            raise InputError("A personal model stays on its node. Name its file with --weights.")
        return self._read(path, index, self.setup.architecture_of(index).weights)

    def _from_the_node(self, model: Path, index: int, templates: Tensors) -> Tensors:
        if templates and not (model.parent / PREDICTOR).exists():
            raise InputError(f"This method also needs its node's {PREDICTOR}, beside {model}.")
        return templates and self._read(model.parent / PREDICTOR, index, templates)

    def _read(self, path: Path, index: int, templates: Tensors) -> Tensors:
        architecture = self.setup.architecture_of(index)
        try:
            with safetensors.safe_open(path, "pt") as file:
                about = json.loads(file.metadata()["fedlab"])
                found = {n: file.get_tensor(n).to(w).view(w.shape) for n, w in templates.items()}
                for a, _, name in architecture.backbone.layers if architecture.backbone else ():
                    if name in file.keys():  # noqa: SIM118
                        found[name] = file.get_tensor(name).to(found[a])
        except (
            safetensors.SafetensorError,
            OSError,
            RuntimeError,
            ValueError,
            LookupError,
            TypeError,
        ) as error:
            raise InputError(
                f"Cannot read this run's model from {path}: {describe(error)}"
            ) from None
        if (about["round"], about["classes"]) != (self._round, self.setup.classes):
            raise InputError(f"{path} is not from the last round of this run.")
        if about.get("client") not in (None, index):
            raise InputError(f"{path} is the model of another client.")
        return found

    def _from_the_checkpoint(self, index: int, saved: Tensors) -> tuple[Broadcast, Tensors]:
        """Return the broadcast and the state, for a method that predicts with more than weights."""
        checkpoint, setup = (checkpoints := Checkpoints(self.folder)).latest(), self.setup
        if is_earlier := self._round < self.summary["rounds"]:
            best = read_best(self.folder, self._round)
            checkpoint = None if best is None else Checkpoint(self._round, best, {})
        if checkpoint is None or checkpoint.round != self._round:
            raise InputError(
                f"This method predicts with its last checkpoint, which is missing from "
                f"{self.folder} or damaged. {self._new_checkpoint()}"
            )
        tensors = {
            name: value.to(setup.config.device) for name, value in checkpoint.tensors.items()
        }
        strategy = self._method.halves(setup)[0]
        strategy.model, strategy.state = under("model", tensors), under("server", tensors)
        row, number = divmod(index, len(setup.architectures))
        initial = first_state(self._client, setup.architecture_of(index))
        state = {name: value[None].clone() for name, value in initial.items()}
        if is_earlier:
            state = {n: v[row, None] for n, v in under(f"clients/{number}", tensors).items()}
        elif initial and setup.config.engine != "deploy":  # a node keeps its own
            stored = under(f"states/{number}", checkpoint.tensors)
            table = StateTable.stored(stored, checkpoints.states_file(number), initial)
            try:
                state = table.read(np.array([row]))
            except DamagedRows as error:
                raise InputError(
                    f"This method predicts with its checkpoint: {error}. {self._new_checkpoint()}"
                ) from None
        state = methods_own(state)
        for name, weight in (self._client.personal_weights(state) or {}).items():
            weight.copy_(saved[name])
        return strategy.for_evaluation(np.array([index])), state

    def _new_checkpoint(self) -> str:
        return f"fedlab resume with rounds={self.summary['rounds'] + 1} makes a new one."


def _config_of(folder: RunFolder, overrides: tuple[str, ...]) -> Config | RecipeConfig:
    folder.require_run()
    folder.read_summary()  # refuses a newer format, before its keys can confuse
    for key in split(overrides).keys() - _KEYS:
        raise InputError(f"{key} cannot change for a prediction. These can: {listing(_KEYS)}.")
    saved = folder.read_config()
    fresh = {"decimal": "auto", "sheet": None, "encoding": None}  # they described the training file
    for key in fresh.keys() & saved.get("data", {}).keys():
        saved["data"][key] = fresh[key]
    if "train" in saved and not catalog.is_single_node(saved.get("method", {}).get("name")):
        saved["train"] |= {"loss": None, "update": None}  # a prediction needs none of this code
        saved["eval"]["metrics"] = []
    config = compose_any([*["device=cpu"] * ("device" in saved), *overrides], saved)
    if isinstance(config, RecipeConfig):
        return config
    check_device(config.device)
    if reason := models_task(config).why_no_predictions(config):
        raise InputError(reason)
    return config
