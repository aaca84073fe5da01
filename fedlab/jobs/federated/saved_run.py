"""A finished run's models, as they are read back from its folder."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from torch import Tensor

from fedlab.config.overrides import split
from fedlab.config.schema import Config
from fedlab.core.payload import Broadcast, Tensors, under
from fedlab.data.federated import FederatedData, Shards
from fedlab.engines.row_file import DamagedRows
from fedlab.engines.states import StateTable
from fedlab.jobs.federated.best import read_best
from fedlab.jobs.federated.origin import require_same_model
from fedlab.method.answering import PREDICTOR, first_state, methods_own, predictors_state
from fedlab.method.client import Client
from fedlab.method.lookup import method_of
from fedlab.models.build import build_architectures
from fedlab.readers.dataset import Indices
from fedlab.runs.checkpoints import Checkpoint, Checkpoints
from fedlab.runs.folder import RunFolder
from fedlab.runs.inputs import Inputs
from fedlab.setup import Setup
from fedlab.stacking.general import PlainNetwork
from fedlab.stacking.model import Model
from fedlab.support.errors import InputError, describe, listing, suggest
from fedlab.tasks.lookup import make_task
from fedlab.training.cohort import Cohort


class SavedRun:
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
        self._networks = [PlainNetwork(each, "") for each in architectures]
        self._round = self.summary.get("best_round") or self.summary["rounds"]
        self._method = method_of(config.method).for_run(self.setup)
        self._client: Client = self._method.client(self.setup)

    def cohort(self, index: int, store: Shards, rows: Indices) -> Cohort:
        """Return one client, whose test split is these rows."""
        setup = self.setup
        own = store.taken(rows, len(rows) * (np.arange(len(setup.clients)) == index))
        data = FederatedData(
            {"test": own}, setup.classes, setup.clients, "", [], layout=self.inputs.layout
        )
        network = self._networks[index % len(self._networks)]
        return Cohort(np.array([index]), self._round, setup.config.seed, data, network)

    def model(self, cohort: Cohort, weights: Path | None = None) -> tuple[Model, Tensors | None]:
        """Return the client's model, and its state if the method predicts with one."""
        client, index = self._client, int(cohort.clients[0])
        saved = self._weights(index, weights)
        if type(client).predictor is Client.predictor:
            return cohort.shared_model(saved), None
        received, state = self._from_the_checkpoint(index, saved)
        if weights and self.setup.config.engine == "deploy":
            state |= self._from_the_node(weights, index, predictors_state(client, state))
        return client.predictor(cohort, received, state), state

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
        model, state = self.model(
            cohort := self.cohort(setup.clients.index(name), store, rows), weights
        )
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


def saved_settings(
    folder: RunFolder, overrides: tuple[str, ...], allowed: Collection[str], purpose: str
) -> tuple[list[str], dict[str, Any]]:
    """Return the keys and the saved config from which to compose a finished run's, on the CPU."""
    folder.require_run()
    folder.read_summary()  # refuses a newer format, before its keys can confuse
    for key in split(overrides).keys() - set(allowed):
        raise InputError(f"{key} cannot change for {purpose}. These can: {listing(allowed, 20)}.")
    saved = folder.read_config()
    return [*["device=cpu"] * ("device" in saved), *overrides], saved
