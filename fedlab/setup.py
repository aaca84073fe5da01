"""What the server and every client know about a run. It holds no samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from fedlab.config.schema import Config
from fedlab.core.metrics import SCORES, bare_name
from fedlab.core.payload import Clients, Tensors
from fedlab.data.arrays import unseen_clients
from fedlab.data.census import Census
from fedlab.data.federated import FederatedData
from fedlab.data.preprocessing import Profile
from fedlab.models.architecture import Architecture
from fedlab.models.build import build_architectures
from fedlab.support.errors import InputError
from fedlab.tasks.lookup import make_task
from fedlab.tasks.own_code import equipped
from fedlab.tasks.task import Task
from fedlab.training import optimizers, torch_optimizers
from fedlab.training.attacks import Attack
from fedlab.training.radius import with_radius
from fedlab.training.rates import rate_notes


@dataclass(frozen=True)
class Setup:
    config: Config  # with every `auto` resolved
    task: Task
    clients: list[str]
    architectures: list[Architecture]
    sizes: dict[str, Clients]  # each client's samples in each split; a node knows only its own
    notes: tuple[str, ...] = ()  # what the user should know about the data and the models
    given: Config | None = None  # the config before `auto` was resolved, as the nodes have it
    is_private: Callable[[str, Architecture], bool] = lambda *_: False  # see Client.is_private

    @property
    def classes(self) -> list[str]:
        return self.task.classes

    @property
    def profile(self) -> Profile | None:
        return self.task.profile

    def architecture_ids(self, clients: Clients) -> Clients:
        return clients % len(self.architectures)

    def architecture_of(self, client: int) -> Architecture:
        return self.architectures[client % len(self.architectures)]

    def clients_of(self, architecture: int) -> range:
        return range(architecture, len(self.clients), len(self.architectures))

    @property
    def signature(self) -> list[float]:
        return [
            value for each in self.architectures for value in each.signature
        ] + self.frozen_sketch

    @property
    def frozen_sketch(self) -> list[float]:
        return [value for each in self.architectures for value in each.frozen_sketch]

    @property
    def may_show_samples(self) -> bool:
        """Whether a report or a run folder may hold samples. A real node's never may."""
        config = self.config
        return config.engine != "deploy" and (config.data_is_public or config.report.samples)

    @property
    def like(self) -> torch.Tensor:
        """An empty tensor of the run's dtype and device."""
        return torch.empty(0, dtype=getattr(torch, self.config.dtype), device=self.config.device)

    @cached_property
    def participants(self) -> Clients:
        """The clients that may train, which are all but those of eval.unseen_clients."""
        count = len(self.clients)
        return np.delete(np.arange(count), unseen_clients(self.config, count))

    @property
    def cohort_size(self) -> int:
        return max(1, int(self.config.fraction * len(self.participants) + 0.5))

    @property
    def directions(self) -> dict[str, bool]:
        """For each score of the task's measures, whether higher is better, if that is known."""
        found = (pair for measure in self.task.measures for pair in measure.directions.items())
        return {name: higher for name, higher in found if higher is not None}

    def is_score(self, name: str) -> bool:
        """Return whether a metric rests on held-out samples, and is not a method's or a round's."""
        bare = bare_name(name).partition("/")[0]
        own = (name for measure in self.task.measures for name in measure.directions)
        stem = bare.removeprefix("baseline_").removesuffix("_se")
        return bare in SCORES or not {bare, stem, bare.removesuffix("_error")}.isdisjoint(own)

    def only_architecture(self) -> Architecture:
        """The architecture of a method that averages weights."""
        if len(self.architectures) > 1:
            raise InputError(
                f"method={self.config.method.name} averages weights, so all clients need one "
                f"architecture, and model={self.config.model.name} has "
                f"{len(self.architectures)}. Choose one model, or a method with personal models."
            )
        return self.architectures[0]

    def shared_weights(self) -> Tensors:
        """Return the initial values of the weights that are neither frozen nor private."""
        architecture = self.only_architecture()
        return architecture.split(lambda name: self.is_private(name, architecture))[0]

    def require_everyone(self) -> None:
        """Raise unless every client takes part in every round."""
        if self.cohort_size < len(self.clients):
            raise InputError(
                f"method={self.config.method.name} needs every client in every round: fraction=1"
                f"{', and no eval.unseen_clients' * bool(self.config.eval.unseen_clients)}."
            )

    def require_input_gradients(self, remedy: str) -> None:
        for architecture in self.architectures:
            if not architecture.differentiable:
                raise InputError(
                    f"An attack needs a gradient with respect to the input, and the model "
                    f"{architecture.label} has none. {remedy}"
                )


def make_setup(config: Config, data: FederatedData | Census) -> Setup:
    given = config
    config = config.model_copy(
        update={
            "clients": len(data.clients),
            "partition": config.partition.model_copy(update={"name": data.partition}),
            "attack": config.attack.model_copy(update={"clip": _clip(config, data)}),
        }
    )
    config = with_radius(config, data)
    architectures = build_architectures(
        config, data.input_shape, len(data.classes), "", data.layout
    )
    samples = data if isinstance(data, FederatedData) else None
    if (
        samples
        and any(each.takes_indices for each in architectures)
        and samples.splits["train"].has_fractions
    ):
        raise InputError("The model takes whole numbers, as embeddings do. The data has fractions.")
    notes = [*data.notes, *dict.fromkeys(note for each in architectures for note in each.notes)]
    notes += rate_notes(config.train.optimizer, config.train.lr)
    task = make_task(config, data.task, data.classes, data.profile, data.layout, architectures)
    task, more = equipped(task, architectures, samples)
    return Setup(config, task, data.clients, architectures, data.sizes, (*notes, *more), given)


def check_setup(setup: Setup, data: FederatedData | Census) -> None:
    config, architectures = setup.config, setup.architectures
    if Attack.for_scoring(config):
        if not data.classes:
            raise InputError(
                f"Attacks are for classifiers, and method={config.method.name} trains none here."
            )
        setup.require_input_gradients("Switch robust accuracy off with eval.attack=null.")
    if (config.round.quorum or 0) > setup.cohort_size:
        raise InputError(
            f"round.quorum={config.round.quorum} is more than the {setup.cohort_size} clients "
            "sampled in a round."
        )
    is_lazy = isinstance(data, FederatedData) and not data.splits["train"].is_in_memory
    if config.faults.poisons and is_lazy:
        raise InputError(
            f"faults.kind={config.faults.kind} changes samples in memory, and this data is read as "
            "it is needed. Give it as an .npz or as tensors."
        )
    if config.train.optimizer not in optimizers.OUR_OWN:
        for each in (each for each in architectures if each.trainable):
            torch_optimizers.check(config.train, each.parameters)
    if data.profile and data.profile.standard_units and config.protocol > 1:
        for each in (each for each in architectures if each.never_negative):
            raise InputError(
                f"The model {each.label} never returns a negative number, as when it ends in a "
                "sigmoid, a softmax or a ReLU. It learns a table's label in standard units, which "
                "are negative below the mean. Remove its last activation."
            )
    if architectures[0].backbone and not architectures[0].takes_tokens:
        low, high = data.value_range()
        if (low < 0 or high > 1) and not data.from_images:
            raise InputError("model=pretrained takes pixels from 0 to 1. Scale the images to that.")
    if config.train.batch_size == 1 and any(a.min_batch > 1 for a in architectures):
        raise InputError("The model needs batch statistics, so train.batch_size must be above 1.")


def _clip(config: Config, data: FederatedData | Census) -> tuple[float, float] | None:
    clip = config.attack.clip
    if clip is None or (clip == "auto" and data.profile):
        return None
    if clip != "auto" and config.protects_records and config.data_is_on_nodes:
        return clip  # a server could find a node's extremes by trying one limit after another
    low, high = data.value_range()
    if clip == "auto":
        return (0.0, 1.0) if low >= 0 and high <= 1 else None
    slack = 1e-6 * max(abs(low), abs(high))  # a limit such as 0.1 is not exact in float32
    if low < clip[0] - slack or high > clip[1] + slack:
        raise InputError(
            f"attack.clip={list(clip)} would cut into the data, which spans [{low:g}, {high:g}]. "
            "Widen it, or set attack.clip=null."
        )
    return clip
