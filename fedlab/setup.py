"""What the server and every client know about a run. It holds no samples."""

from dataclasses import dataclass, field

import torch

from fedlab.config.schema import Config
from fedlab.data.census import Census
from fedlab.data.federated import FederatedData
from fedlab.data.preprocessing import Profile
from fedlab.errors import InputError
from fedlab.models.architecture import Architecture
from fedlab.models.build import build_architectures
from fedlab.payload import Clients
from fedlab.training import optimizers, torch_optimizers
from fedlab.training.attacks import Attack


@dataclass(frozen=True)
class Setup:
    config: Config  # with every `auto` resolved
    classes: list[str]
    clients: list[str]
    architectures: list[Architecture]
    sizes: dict[str, Clients]  # each client's samples in each split; a node knows only its own
    notes: list[str] = field(default_factory=list)  # for the log and the report
    profile: Profile | None = None  # how a table became inputs

    def architecture_ids(self, clients: Clients) -> Clients:
        return clients % len(self.architectures)

    def architecture_of(self, client: int) -> Architecture:
        return self.architectures[client % len(self.architectures)]

    def clients_of(self, architecture: int) -> range:
        return range(architecture, len(self.clients), len(self.architectures))

    @property
    def signature(self) -> list[float]:
        return [value for each in self.architectures for value in each.signature]

    @property
    def may_show_samples(self) -> bool:
        return self.config.engine != "deploy"

    @property
    def like(self) -> torch.Tensor:
        """An empty tensor of the run's dtype and device."""
        return torch.empty(0, dtype=getattr(torch, self.config.dtype), device=self.config.device)

    @property
    def cohort_size(self) -> int:
        return max(1, int(self.config.fraction * len(self.clients) + 0.5))

    def only_architecture(self) -> Architecture:
        """The architecture of a method that averages weights."""
        if len(self.architectures) > 1:
            raise InputError(
                f"method={self.config.method.name} averages weights, so all clients need one "
                f"architecture, and model={self.config.model.name} has "
                f"{len(self.architectures)}. Choose one model, or method=rfl."
            )
        return self.architectures[0]

    def require_everyone(self) -> None:
        """For a method whose step is wrong if a client is missing."""
        if self.cohort_size < len(self.clients):
            raise InputError(
                f"method={self.config.method.name} needs every client in every round: fraction=1."
            )

    def require_input_gradients(self, remedy: str) -> None:
        for architecture in self.architectures:
            if not architecture.differentiable:
                raise InputError(
                    f"An attack needs a gradient with respect to the input, and the model "
                    f"{architecture.label} has none. {remedy}"
                )


def make_setup(config: Config, data: FederatedData | Census) -> Setup:
    config = config.model_copy(
        update={
            "clients": len(data.clients),
            "partition": config.partition.model_copy(update={"name": data.partition}),
            "attack": config.attack.model_copy(update={"clip": _clip(config, data)}),
        }
    )
    architectures = build_architectures(config, data.input_shape, len(data.classes))
    indexed = any(each.takes_indices for each in architectures)
    if isinstance(data, FederatedData) and indexed and data.splits["train"].x.frac().any():
        raise InputError("The model takes whole numbers, as embeddings do. The data has fractions.")
    notes = list(data.notes)
    return Setup(config, data.classes, data.clients, architectures, data.sizes, notes, data.profile)


def check_setup(setup: Setup, data: FederatedData | Census) -> None:
    config, architectures = setup.config, setup.architectures
    if attack := Attack.for_scoring(config):
        if not data.classes:
            raise InputError(
                f"Attacks are for classifiers, and method={config.method.name} trains none here."
            )
        setup.require_input_gradients("Switch robust accuracy off with eval.attack=null.")
        low, high = data.value_range()
        if 0 < attack.eps < (high - low) / 1000:
            setup.notes.append(
                f"The attack's radius is in the data's own units: {attack.eps:g} is tiny beside "
                f"its range of [{low:g}, {high:g}]."
            )
    if config.round.quorum > setup.cohort_size:
        raise InputError(
            f"round.quorum={config.round.quorum} is more than the {setup.cohort_size} clients "
            "sampled in a round."
        )
    if config.train.optimizer not in optimizers.OUR_OWN:
        for each in (each for each in architectures if each.trainable):
            torch_optimizers.check(config.train, {n: each.weights[n] for n in each.trainable})
    if config.train.batch_size == 1 and any(a.min_batch > 1 for a in architectures):
        raise InputError("The model needs batch statistics, so train.batch_size must be above 1.")


def _clip(config: Config, data: FederatedData | Census) -> tuple[float, float] | None:
    clip = config.attack.clip
    if clip is None or (clip == "auto" and data.profile):
        return None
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
