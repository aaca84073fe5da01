"""A finished run's model, applied to new samples."""

import json
import logging
import os
from pathlib import Path

import numpy as np
import safetensors
import torch
from torch import Tensor

from fedlab.client import Client
from fedlab.config.methods import method_of
from fedlab.config.overrides import split
from fedlab.config.schema import Config
from fedlab.data.federated import FederatedData, Shards
from fedlab.data.new_samples import read_new
from fedlab.devices import check_device
from fedlab.display import Display
from fedlab.engines.row_file import DamagedRows
from fedlab.engines.states import StateTable
from fedlab.errors import InputError, describe, listing, suggest
from fedlab.models.build import build_architectures
from fedlab.payload import Broadcast, Tensors, under
from fedlab.recipes.config import RecipeConfig, compose_any, recipe_for
from fedlab.runs.checkpoints import Checkpoints
from fedlab.runs.folder import RunFolder
from fedlab.runs.inputs import Inputs
from fedlab.runs.origin import require_same_model
from fedlab.runs.result import Predictions
from fedlab.setup import Setup
from fedlab.stacking.general import PlainNetwork
from fedlab.training.cohort import Cohort
from fedlab.workers import single_threaded_operators

log = logging.getLogger(__name__)
_KEYS = ("model.factory", "method.factory", "data.decimal", "data.sheet", "device")


def predict(
    folder: str | os.PathLike[str],
    file: str | os.PathLike[str],
    *overrides: str,
    client: str | None = None,
    weights: str | os.PathLike[str] | None = None,
) -> Predictions:
    """By the global model, or that of `client`, or that of the client which each row names.

    `weights` is a personal model that a deployed run left on its node.
    """
    with Display(quiet=True).showing_log(), single_threaded_operators(), torch.no_grad():
        config = _config_of(run_folder := RunFolder(Path(folder).expanduser()), overrides)
        if isinstance(config, RecipeConfig):
            if client is not None or weights or not run_folder.is_complete():
                raise InputError(f"{folder} should hold a finished run. It has no clients.")
            recipe = recipe_for(config.method.name)
            return recipe.predict(config, run_folder.path, Path(file).expanduser())
        run = _Run(run_folder, config)
        inputs, setup = run.inputs, run.setup
        new = read_new(
            Path(file).expanduser(), setup.config, inputs.shape, inputs.from_images, inputs.profile
        )
        for note in new.notes:
            log.warning("%s", note)
        names = [str(client)] * len(new.x) if client is not None else new.clients
        if not run.summary["personalised"]:
            names = [setup.clients[0] if client is None else str(client)] * len(new.x)
        elif names is None or (weights and len(set(names)) > 1):
            raise InputError(
                f"Each client has its own model. Add --client: {listing(setup.clients)}."
            )
        x, owners = torch.from_numpy(new.x).to(setup.like), np.array(names)
        outputs = x.new_empty(len(x), max(1, len(setup.classes)))
        for name in dict.fromkeys(names):
            rows = torch.from_numpy(owners == name)
            outputs[rows] = run.outputs(
                name, x[rows], Path(weights).expanduser() if weights else None
            )
    if not (finite := outputs.isfinite().all(1)).all():
        row = new.places[int(finite.int().argmin())]
        raise InputError(f"{file}, row {row}: the model gives no finite result.")
    outputs = outputs.double().cpu()
    if setup.classes:
        labels = np.array(setup.classes)[outputs.argmax(1).numpy()]
        return Predictions(new.places, labels, setup.classes, outputs.softmax(1).numpy())
    target = inputs.profile and inputs.profile.target
    values = outputs[:, 0] * target.spread + target.mean if target else outputs[:, 0]
    return Predictions(new.places, values.numpy(), [], None)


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
        architectures = build_architectures(config, self.inputs.shape, len(classes))
        sizes = {split: np.array([each[split] for each in clients]) for split in ("train", "test")}
        names = [each["name"] for each in clients]
        self.setup = Setup(config, classes, names, architectures, sizes, [], self.inputs.profile)
        require_same_model(self.inputs.signature, self.setup.signature)
        self._method = method_of(config.method)
        self._client: Client = self._method.client(self.setup)

    def outputs(self, name: str, x: Tensor, weights: Path | None) -> Tensor:
        setup, client = self.setup, self._client
        if name not in setup.clients:
            raise InputError(
                f"There is no client {name!r}.{suggest(name, setup.clients)} The clients are "
                f"{listing(setup.clients)}."
            )
        index = setup.clients.index(name)
        sizes = len(x) * (np.arange(len(setup.clients)) == index)
        data = FederatedData(
            {"test": Shards(x, x.new_zeros(len(x)), sizes)}, setup.classes, setup.clients, "", []
        )
        network = PlainNetwork(setup.architecture_of(index), "")
        cohort = Cohort(np.array([index]), self.summary["rounds"], setup.config.seed, data, network)
        saved = self._weights(index, weights)
        if type(client).predictor is Client.predictor:
            model = cohort.shared_model(saved)
        else:
            model = client.predictor(cohort, *self._from_the_checkpoint(index, saved))
        try:
            return torch.cat([b.view_of(model)(b.x)[0] for b in cohort.batches("test")])
        except (ValueError, RuntimeError) as error:  # as from BatchNorm without running statistics
            raise InputError(
                f"The model fails on these {len(x):,} samples: {describe(error)}"
            ) from error

    def _weights(self, index: int, given: Path | None) -> Tensors:
        personal = self.summary["personalised"]
        path = given or self.folder / (
            f"personal/client-{index}.safetensors" if personal else "model.safetensors"
        )
        if personal and not given and self.setup.config.engine == "deploy":
            raise InputError("A personal model stays on its node. Name its file with --weights.")
        try:
            with safetensors.safe_open(path, "pt") as file:
                about = json.loads(file.metadata()["fedlab"])
                templates = self.setup.architecture_of(index).weights.items()
                found = {name: file.get_tensor(name).to(w).view(w.shape) for name, w in templates}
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
        if (about["round"], about["classes"]) != (self.summary["rounds"], self.setup.classes):
            raise InputError(f"{path} is not from the last round of this run.")
        if about.get("client") not in (None, index):
            raise InputError(f"{path} is the model of another client.")
        return found

    def _from_the_checkpoint(self, index: int, saved: Tensors) -> tuple[Broadcast, Tensors]:
        """For a method that predicts with more than its weights, as RFL does with its rules."""
        checkpoint, setup = (checkpoints := Checkpoints(self.folder)).latest(), self.setup
        if checkpoint is None or checkpoint.round != self.summary["rounds"]:
            raise InputError(
                f"This method predicts with its last checkpoint, which {self.folder} lacks."
            )
        tensors = {
            name: value.to(setup.config.device) for name, value in checkpoint.tensors.items()
        }
        strategy = self._method.strategy(setup)
        strategy.model, strategy.state = under("model", tensors), under("server", tensors)
        row, kind = divmod(index, len(setup.architectures))
        initial = self._client.initial_state(setup.architecture_of(index))
        state = {name: value[None].clone() for name, value in initial.items()}
        if initial and setup.config.engine != "deploy":  # a node keeps its own
            stored = under(f"states/{kind}", checkpoint.tensors)
            table = StateTable.stored(stored, checkpoints.states_file(kind), initial)
            try:
                state = table.read(np.array([row]))
            except DamagedRows as error:
                raise InputError(f"This method predicts with its checkpoint: {error}.") from None
        for name, weight in (self._client.personal_weights(state) or {}).items():
            weight.copy_(saved[name])
        return strategy.for_evaluation(np.array([index])), state


def _config_of(folder: RunFolder, overrides: tuple[str, ...]) -> Config | RecipeConfig:
    folder.require_run()
    folder.read_summary()  # refuses a newer format, before its keys can confuse
    for key in split(overrides).keys() - _KEYS:
        raise InputError(f"{key} cannot change for a prediction. These can: {listing(_KEYS)}.")
    saved = folder.read_config()
    fresh = {"decimal": "auto", "sheet": None}  # they described the training file
    for key in fresh.keys() & saved.get("data", {}).keys():
        saved["data"][key] = fresh[key]
    config = compose_any([*["device=cpu"] * ("device" in saved), *overrides], saved)
    if isinstance(config, RecipeConfig):
        return config
    check_device(config.device)
    if "series" in config.model.kinds:
        raise InputError("This run fitted a monitor. Use centralized.cfl.CFLMonitor.load.")
    if "text" in config.model.kinds:
        raise InputError("This run models text. Use centralized.modular_experts.ExpertMixture.")
    if "values" in config.model.kinds and config.data.name not in ("file", "synthetic_tasks"):
        raise InputError(
            "This run's tasks were made up from classes, and mean nothing for new rows."
        )
    return config
