"""A finished run's model, applied to new samples."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedlab.composing.objects import Objects
from fedlab.composing.recipes import RecipeConfig, compose_any, recipe_for
from fedlab.config import catalog
from fedlab.config.schema import Config
from fedlab.core.devices import check_device
from fedlab.core.workers import repeatable_arithmetic
from fedlab.data.datasets.new_items import new_items
from fedlab.data.new_samples import NewSamples, read_new
from fedlab.jobs.federated.saved_run import SavedRun, saved_settings
from fedlab.models.build import starting_as
from fedlab.report.display import Display
from fedlab.runs.folder import RunFolder
from fedlab.runs.result import Predictions
from fedlab.support.errors import InputError, listing
from fedlab.support.user_code import giving
from fedlab.tasks.lookup import models_task
from fedlab.tasks.texts import new_texts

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
            run = SavedRun(run_folder, config)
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
    run: SavedRun, new: NewSamples, names: list[str], weights: Path | None, path: Path | None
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


def _config_of(folder: RunFolder, overrides: tuple[str, ...]) -> Config | RecipeConfig:
    keys, saved = saved_settings(folder, overrides, _KEYS, "a prediction")
    fresh = {"decimal": "auto", "sheet": None, "encoding": None}  # they described the training file
    for key in fresh.keys() & saved.get("data", {}).keys():
        saved["data"][key] = fresh[key]
    if "train" in saved and not catalog.is_single_node(saved.get("method", {}).get("name")):
        saved["train"] |= {"loss": None, "update": None}  # a prediction needs none of this code
        saved["eval"]["metrics"] = []
    config = compose_any(keys, saved)
    if isinstance(config, RecipeConfig):
        return config
    check_device(config.device)
    if reason := models_task(config).why_no_predictions(config):
        raise InputError(reason)
    return config
