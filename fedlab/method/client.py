"""The client half of a method: one update, written for a stack of clients."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedlab.config.schema import Section, options_for
from fedlab.core.disclosure import Disclosure
from fedlab.core.payload import (
    Broadcast,
    Clients,
    Ragged,
    Replies,
    Tensors,
    finite_clients,
    on_device,
    prefixed,
    under,
)
from fedlab.method.local_training import LocalTraining
from fedlab.models.architecture import Architecture
from fedlab.setup import Setup
from fedlab.stacking.model import Model, Outputs
from fedlab.support.errors import InputError, RunError, listing
from fedlab.tasks.task import Task, held_out_splits
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.compiled_fit import CompiledFit
from fedlab.training.fit import LocalUpdate, TwoTimeScales, fit, steps_per_epoch
from fedlab.training.gradients import GradientFn, Loss
from fedlab.training.objective import Objective
from fedlab.training.optimizers import LocalOptimizer, initial_optimizer_state
from fedlab.training.schedules import scheduled

_OWN_LOSS_TERMS = (
    "method={} adds terms of its own to the loss, which your training loop would not compute. "
    "Give it your loss in place of the loop."
)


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
        """Return the update as it travels. This is where the host first waits for a GPU."""
        scalars = {name: value.cpu() for name, value in self.scalars.items()}
        if not (sound := finite_clients(len(clients), self.state)).all():
            # The server cannot see a private model diverge, so the reply shows it.
            scalars["loss"] = torch.where(sound, scalars.get("loss", 0.0), torch.nan)
        return Replies(clients, self.arrays, self.ragged, scalars)


class Client(ABC):
    """A method's hooks on the clients. Only `train` must be written.

    Args:
        setup: What the server and every client know about the run. Its config is `setup.config`.

    One object serves all clients, from several threads. So what a client remembers goes in its
    state, and never in an attribute.
    """

    Options: ClassVar[type[Section]] = Section  # this half's `method.*` keys
    task: ClassVar[str | None] = None  # the one it is made for; None if it serves the data's own
    needs_classes: ClassVar[bool] = False
    backpropagates: ClassVar[bool] = True
    alternates: ClassVar[bool] = True  # False if its gradient may not be taken twice on one batch
    scores_global_model: ClassVar[bool] = False  # beside the personal ones, as global_*
    weighted_by: ClassVar[str] = "num-examples"  # the scalar that weighs a reply in a secure sum
    disclosure = Disclosure()  # a real node replaces it by its owner's

    def __init__(self, setup: Setup) -> None:
        self.setup, self.averaged = setup, setup.architectures[0]
        self.options: Any = options_for(self.Options, setup.config.method)
        # What a step holds in memory, from which the engine sizes a stack.
        self.batch_size = setup.config.train.batch_size
        self.weight_copies = 1
        if setup.config.train.has_two_time_scales:
            if not self.alternates or self.task:
                raise InputError(
                    f"train.head_ratio and train.alternating do not go with "
                    f"method={setup.config.method.name}."
                )
            for architecture in setup.architectures:
                architecture.require_body_and_head("A rate for the head")
        self._training = LocalTraining(setup)
        if self.task:
            self.refuse_own_training()
        elif self.needs_classes:
            self.refuse_own_loop()

    def refuse_own_loop(self) -> None:
        """Raise if the run has a user's training loop, which could not take the method's steps."""
        if self.setup.config.train.update:
            raise InputError(_OWN_LOSS_TERMS.format(self.setup.config.method.name))

    def require_sgd(self) -> None:
        """Raise unless the clients train by SGD, at one rate above 0."""
        train = self.setup.config.train
        if train.optimizer != "sgd" or not train.lr or train.update or train.has_two_time_scales:
            raise InputError(
                f"method={self.setup.config.method.name} has formulas that hold for SGD alone. It "
                "needs train.optimizer=sgd at one rate above 0, and no training loop of your own."
            )

    def refuse_own_training(self, *, but_for_batches: bool = False) -> None:
        """Raise if the run has keys that apply only through `task_loss`, or through `fit`."""
        keys = self._training.awaiting_loss + self._training.awaiting_fit * (not but_for_batches)
        if keys:
            raise InputError(
                f"method={self.setup.config.method.name} trains in a way of its own, to which "
                f"{listing(dict.fromkeys(keys))} cannot apply."
            )

    def idle_keys(self) -> dict[str, str]:
        """Return the keys that change nothing in this run, and why. Setting one gets a warning."""
        reason = "this method trains against no attack, and the scoring attack is eval.attack.*"
        idle = {f"attack.{key}": reason for key in ("kind", "steps", "step_size", "warmup")}
        return idle | {"aggregator.holders": "this method sends no means of classes"}

    def require_consent(self) -> None:  # noqa: B027
        """Raises Refusal if the method sends what `disclosure` does not allow."""

    def is_private(self, name: str, architecture: Architecture) -> bool:
        """Return whether each client keeps the weight of this name for itself."""
        return False

    def private_weights(self, state: Tensors) -> Tensors:
        """Return the part of `state` that `is_private` has chosen."""
        return {name: value for name, value in state.items() if name in self._private_names}

    @cached_property
    def _private_names(self) -> set[str]:
        return {n for each in self.setup.architectures for n in Client.initial_state(self, each)}

    def initial_state(self, architecture: Architecture) -> Tensors:
        """Return one client's first state. By default that is its private weights."""
        return architecture.split(lambda name: self.is_private(name, architecture))[1]

    @abstractmethod
    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """`state` is a stacked copy, and may be changed in place; `received` may not."""

    def loss(self, model: Model, batch: Batch) -> Tensor:
        """Return each client's training loss. By default it is `task_loss`."""
        return self.task_loss(model.outputs(batch.x), batch)

    def task_loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        """Return each client's value of the run's loss, which may be the user's own.

        Args:
            outputs: What `model.outputs(batch.x)` returned.
        """
        self._training.awaiting_loss = []
        return self.setup.task.training_loss(outputs, batch)

    def fit(
        self,
        cohort: Cohort,
        model: Model,
        oracle: GradientFn | None = None,
        memory: Tensors | None = None,
        *,
        epochs: int | None = None,
        lr: float | None = None,
    ) -> Tensors:
        """Run the local epochs on `model` in place, and return the scalars of the reply.

        Args:
            oracle: What is descended. The default is `backpropagate(self.loss)`.
            memory: The optimizer's state, if it should outlast the round.
            epochs: Replaces train.epochs.
            lr: Replaces this round's rate.
        """
        train, gradient = self.setup.config.train, oracle or backpropagate(self.loss)
        epochs, self._training.awaiting_fit = train.epochs if epochs is None else epochs, []
        if self._training.loop:
            if not (isinstance(gradient, Objective) and _is_the_runs_loss(gradient.loss)):
                raise RunError(_OWN_LOSS_TERMS.format(self.setup.config.method.name))
            return self._training.in_own_loop(cohort, model, gradient, epochs)
        optimizer = self.local_optimizer(cohort, model, memory)
        if lr is not None:
            optimizer = replace(optimizer, options=optimizer.options.model_copy(update={"lr": lr}))
        update = LocalUpdate(gradient, optimizer)
        if train.has_two_time_scales:
            update = TwoTimeScales(gradient, optimizer, model.network.architecture.head)
        if cohort.private_training:
            is_own = isinstance(gradient, Objective) and gradient.loss == self.loss
            if not is_own or epochs != train.epochs:
                raise RunError("Under privacy=records, fit takes self.loss for the run's epochs")
            return self._training.privately(cohort, model, update)
        if compiled := CompiledFit.of(cohort, model, gradient, optimizer):
            return self._training.in_kernels(compiled, range(epochs))
        return fit(cohort, model, update, self._training.batches(cohort, range(epochs)))

    def batches(self, cohort: Cohort, turn: int = 0) -> Iterator[Batch]:
        """Return the batches that `fit` takes. Each further `turn` draws as many anew."""
        epochs = self.setup.config.train.epochs
        return self._training.batches(cohort, range(turn * epochs, (turn + 1) * epochs))

    def mean_loss(self, cohort: Cohort, model: Model) -> Tensor:
        """Return each client's mean `loss` over all its training samples, in evaluation mode."""
        sums = self.setup.like.new_zeros(len(cohort))
        for batch in self._training.weighted(cohort, cohort.batches("train")):
            losses = self.loss(batch.view_of(model), batch) * batch.counts
            sums[: len(batch)] += losses.where(batch.counts > 0, 0)
        return sums / on_device(cohort.sizes().numpy(), sums.device).clamp(min=1)

    def local_optimizer(
        self, cohort: Cohort, model: Model, state: Tensors | None = None
    ) -> LocalOptimizer:
        """Return the run's optimizer for `model` at this round's rate, by default a fresh one."""
        options = scheduled(self.setup.config.train, cohort.round)
        if state is None:
            state = initial_optimizer_state(options, model.parameters, (len(cohort),))
        return LocalOptimizer(options, state)

    def initial_memory(self, architecture: Architecture) -> Tensors:
        """Return one client's optimizer state before its first step, for `fit` to go on from."""
        return initial_optimizer_state(self.setup.config.train, architecture.parameters)

    def local_steps(self, cohort: Cohort, *, epochs: int | None = None) -> Tensor:
        """Return how many steps each client takes in `fit`. It is 0 for one without samples."""
        train, like = self.setup.config.train, self.setup.like
        if cohort.steps_taken:
            return like.new_tensor(cohort.steps_taken[-1:])
        steps = steps_per_epoch(cohort, train) * (train.epochs if epochs is None else epochs)
        return on_device(steps, like.device).to(like)

    def personal_weights(self, state: Tensors) -> Tensors | None:
        """Return the weights with which clients predict, or None if they use the global model."""
        return self.private_weights(state) or None

    def adapted(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Tensors:
        """Return personal weights that each client makes anew from what it is sent for scoring.

        If a method has this hook, those weights are scored and saved. It must not change `state`.
        """
        return {}

    @property
    def adapts(self) -> bool:
        return type(self).adapted is not Client.adapted

    def predictor(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Model:
        """Return the model that is scored: the global weights, replaced by any personal ones."""
        if self.adapts:
            return cohort.model(self.adapted(cohort, received, state))
        shared = cohort.shared_model(received.shared).weights
        return cohort.model(shared | (self.personal_weights(state) or {}))

    def explain(self, state: Tensors, x: Tensor, logits: Tensor) -> dict[str, list[str]]:
        """Return further columns of `fedlab predict`, for a method that has its own `predictor`.

        `state` is a stack of one client. `x` and `logits` have a row for each sample.
        """
        return {}

    def evaluate(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """Return the sums from which the strategy's `assess` makes the scores."""
        return self._scored(cohort, self.predictor(cohort.without_test(), received, state))

    def _scored(self, cohort: Cohort, model: Model) -> Update:
        task, rows = self.setup.task, dict[str, Ragged]()
        scalars, arrays = task.sums(cohort, model)
        for split in held_out_splits(cohort):
            rows |= task.measured(cohort, model, split)
        return Update({"num-examples": cohort.sizes("test")} | scalars, arrays, rows)

    def inspect(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        """Return what the strategy's `findings` asks for after the last round."""
        raise NotImplementedError(f"{type(self).__name__} has nothing to inspect")

    def _for_training(self, cohort: Cohort) -> Cohort:
        return cohort.without_test()

    def _require_keys_honoured(self, cohort: Cohort) -> None:
        ignored = self._training.awaiting_fit + self._training.awaiting_loss
        if ignored and cohort.usable_samples(self.setup.config.train.batch_size).any():
            raise RunError(
                f"The method ignores {listing(dict.fromkeys(ignored))}. It should train by "
                "self.fit, on a loss that calls self.task_loss"
            )


def backpropagate(loss: Loss) -> Objective:
    """Return the objective of `loss(model, batch)`, which gives one value for each client."""
    if _is_the_runs_loss(loss):
        setup = loss.__self__.setup  # type: ignore[attr-defined]
        if not (task := setup.task).own_loss:
            shortcut = None if task.config.train.class_weights else task.compiled_loss
            accumulates = (
                setup.architectures[0].backbone and type(task).weight_of is not Task.weight_of
            )
            return Objective(loss, shortcut, weight_of=task.weight_of if accumulates else None)
    return Objective(loss)


def _is_the_runs_loss(loss: Loss) -> bool:
    client = getattr(loss, "__self__", None)
    is_inherited = isinstance(client, Client) and type(client).task_loss is Client.task_loss
    return is_inherited and getattr(loss, "__func__", None) is Client.loss


class PersonalClient(Client):
    """A client that keeps its own model and optimizer from round to round."""

    def initial_state(self, architecture: Architecture) -> Tensors:
        blank = self.initial_memory(architecture)
        return prefixed("model", architecture.weights) | prefixed("optimizer", blank)

    def personal_weights(self, state: Tensors) -> Tensors:
        return under("model", state)

    def fit_own(self, cohort: Cohort, state: Tensors, oracle: GradientFn | None = None) -> Tensors:
        """Runs the local epochs on the model in `state`, in place."""
        model = cohort.model(self.personal_weights(state))
        return self.fit(cohort, model, oracle, under("optimizer", state))
