"""The client half of a method: one update, written for a stack of clients."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedlab.config.methods import options_for
from fedlab.config.schema import Section
from fedlab.errors import InputError
from fedlab.models.architecture import Architecture
from fedlab.models.head import split_head
from fedlab.payload import (
    Broadcast,
    Clients,
    Ragged,
    Replies,
    Tensors,
    finite_clients,
    prefixed,
    under,
)
from fedlab.pieces.compression import compressor_for
from fedlab.pieces.faults import corrupt, faulty_clients
from fedlab.pieces.vectors import trained_part
from fedlab.setup import Setup
from fedlab.stacking.model import Model
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.fit import fit
from fedlab.training.gradients import Oracle, backpropagate, usual
from fedlab.training.losses import sample_losses
from fedlab.training.optimizers import blank_memory
from fedlab.training.schedules import scheduled
from fedlab.training.scoring import score


@dataclass(frozen=True)
class Update:
    """A stack of clients' reply, and the state that each keeps if the server accepts its reply.

    In a round's metrics, a scalar `total/name` is summed and `peak/name` is maximised.
    """

    scalars: Tensors
    arrays: Tensors = field(default_factory=dict)
    ragged: dict[str, Ragged] = field(default_factory=dict)
    state: Tensors = field(default_factory=dict)

    def as_replies(self, clients: Clients) -> Replies:
        """The first point at which the host waits for a device."""
        scalars = {name: value.cpu() for name, value in self.scalars.items()}
        if not (sound := finite_clients(len(clients), self.state)).all():
            # The server cannot see a private model diverge, so the reply shows it.
            scalars["loss"] = torch.where(sound, scalars["loss"], torch.nan)
        return Replies(clients, self.arrays, self.ragged, scalars)


class Client(ABC):
    """One object serves all clients, from several threads: what a client remembers goes in its
    state, never in an attribute.
    """

    Options: ClassVar[type[Section]] = Section  # this half's `method.*` keys
    backpropagates: ClassVar[bool] = True
    kind: ClassVar[str] = "classes"  # or another of `Choice.kinds`: the data and models it takes
    regresses: ClassVar[bool] = True  # False if a method of the kind "classes" needs real classes
    alternates: ClassVar[bool] = True  # False if its oracle may not be asked twice for one batch

    def __init__(self, setup: Setup) -> None:
        self.setup, self.averaged = setup, setup.architectures[0]
        self._faulty = faulty_clients(setup)
        self.options: Any = options_for(self.Options, setup.config.method)
        # What a step holds in memory, from which the engine sizes a stack.
        self.batch_size = setup.config.train.batch_size
        self.weight_copies = 1
        self._heads: dict[Architecture, Collection[str]] = {}
        if setup.config.train.has_two_time_scales:
            if not self.alternates or self.kind != "classes":
                raise InputError(
                    f"train.head_ratio and train.alternating do not go with "
                    f"method={setup.config.method.name}."
                )
            who = "A rate for the head"
            self._heads = {each: split_head(each, who)[1].keys() for each in setup.architectures}

    def idle_keys(self) -> dict[str, str]:
        """Keys that change nothing in this run, with the reasons. Setting one gets a warning."""
        reason = "this method trains against no attack, and the scoring attack is eval.attack.*"
        return dict.fromkeys(("attack.kind", "attack.steps", "attack.step_size"), reason)

    def initial_state(self, architecture: Architecture) -> Tensors:
        """One client's state before its first round."""
        return {}

    @abstractmethod
    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """`state` is a stacked copy, and may be changed in place; `received` may not."""

    @usual
    def loss(self, model: Model, batch: Batch) -> Tensor:
        """Each client's training loss."""
        return batch.mean(sample_losses(model(batch.x), batch.y))

    def fit(
        self,
        cohort: Cohort,
        model: Model,
        oracle: Oracle | None = None,
        memory: Tensors | None = None,
        *,
        epochs: int | None = None,
    ) -> Tensors:
        """Runs the local epochs on `model` in place, descending `loss` unless given an oracle."""
        options = scheduled(self.setup.config.train, cohort.round)
        if epochs is not None:
            options = options.model_copy(update={"epochs": epochs})
        head = self._heads.get(model.network.architecture, ())
        return fit(cohort, model, oracle or backpropagate(self.loss), options, memory, head)

    def personal_weights(self, state: Tensors) -> Tensors | None:
        """The weights with which clients predict, or None if they use the global model."""
        return None

    def predictor(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Model:
        """The global weights, with each client's own in their place where it has them."""
        shared = cohort.shared_model(received.shared).weights
        return cohort.model(shared | (self.personal_weights(state) or {}))

    def evaluate(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """The scalars from which the strategy's `assess` makes the scores."""
        return Update(score(cohort, self.predictor(cohort, received, state), self.setup.config))

    def inspect(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """What the strategy's `findings` asks for after the last round."""
        raise NotImplementedError(f"{type(self).__name__} has nothing to inspect")

    @torch.no_grad()
    def answer(self, task: str, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """The entry point of every engine."""
        handler = {"train": self.train, "evaluate": self.evaluate, "inspect": self.inspect}[task]
        update = handler(cohort, received, state)
        if task != "train":
            return update
        return replace(update, arrays=self._as_sent(cohort, received, update.arrays))

    def _as_sent(self, cohort: Cohort, received: Broadcast, arrays: Tensors) -> Tensors:
        compression = self.setup.config.compression
        if compression.name == "none" and not len(self._faulty):
            return arrays
        start = trained_part(received.shared, self.averaged)
        arrays = corrupt(self.setup, self._faulty, cohort, arrays, start)
        compressor = compressor_for(compression, start)
        return compressor.pack(arrays, cohort.rng.child("rounding")) if compressor else arrays


class PersonalClient(Client):
    """A client that keeps its own model and optimizer from round to round."""

    def initial_state(self, architecture: Architecture) -> Tensors:
        parameters = {name: architecture.weights[name] for name in architecture.trainable}
        memory = blank_memory(self.setup.config.train, parameters)
        return prefixed("model", architecture.weights) | prefixed("optimizer", memory)

    def personal_weights(self, state: Tensors) -> Tensors:
        return under("model", state)

    def fit_own(self, cohort: Cohort, state: Tensors, oracle: Oracle | None = None) -> Tensors:
        """Runs the local epochs on the model in `state`, in place."""
        model = cohort.model(self.personal_weights(state))
        return self.fit(cohort, model, oracle, under("optimizer", state))
