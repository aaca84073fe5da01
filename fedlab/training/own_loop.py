"""`train.update`: the user's plain PyTorch loop as one client's local training."""

import inspect
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from fedlab.core import global_rng
from fedlab.models.architecture import Architecture
from fedlab.readers.layout import SampleLayout
from fedlab.stacking.model import Model
from fedlab.support.cancellation import stop_if_cancelled
from fedlab.support.errors import InputError, RunError
from fedlab.training.cohort import Cohort
from fedlab.training.collating import collated, given_targets
from fedlab.training.fresh_modules import FreshModules
from fedlab.training.gradients import Gradient, through_hooks
from fedlab.training.objective import Objective

Samples = tuple[Tensor, Tensor]  # one client's inputs and targets, as a stack of one
_running = threading.local()


@dataclass
class Loader:
    """Stands in for a DataLoader. Each pass over it draws new batches."""

    _batches: Callable[[int], Iterator[Any]]
    _length: int
    dataset: "Items"
    batch_size: int | None
    passes: int = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        self.passes += 1
        return self._batches(self.passes - 1)


@dataclass
class Items:
    """A client's training samples, for a loop that makes batches of its own."""

    _batch_of: Callable[[int], Any]
    _length: int

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return tree_map(lambda values: values[0], self._batch_of(range(self._length)[index]))


class OwnLoop:
    def __init__(self, function: Callable[..., Any], layout: SampleLayout) -> None:
        self._function, self._layout = function, layout
        self._modules = dict[Architecture, FreshModules]()
        signature = inspect.signature(function)
        self._takes_round = "round" in signature.parameters
        try:
            signature.bind("model", "loader", **({"round": 1} if self._takes_round else {}))
        except TypeError:
            raise InputError(
                f"train.update should take (model, loader), and takes {signature}."
            ) from None
        _watch_optimizers()

    def train(
        self,
        cohort: Cohort,
        model: Model,
        objective: Objective,
        batches: Callable[[int], Iterator[Samples]],
        item: Callable[[int], Samples],
        length: int,
        batch_size: int | None,
    ) -> float | None:
        """Train the one client of `model` in place. Return the loss, if the loop returns one."""
        architecture = model.network.architecture

        def given(samples: Samples) -> Iterator[Any]:
            stop_if_cancelled()
            x = architecture.normalised(samples[0][0])
            y = given_targets(self._layout, samples[1], x.dtype)[0]
            x = x.long() if architecture.takes_indices and not self._layout.inputs else x
            # Autograd would take a change to one part of a plain split for a change to them all.
            parts = (each.unsafe_split(batch_size or len(x)) for each in (x, y))
            return (collated(self._layout, x, y) for x, y in zip(*parts))

        items = Items(lambda row: next(given(item(row))), int(cohort.sizes()))
        loader = Loader(
            lambda turn: chain.from_iterable(map(given, batches(turn))), length, items, batch_size
        )
        before = _squares(model)
        if architecture not in self._modules:
            self._modules[architecture] = FreshModules(architecture)
        module = self._modules[architecture].over({n: w[0] for n, w in model.weights.items()})
        steps = _running.steps = _Steps(module, model, objective)
        options = {"round": cohort.round} if self._takes_round else {}
        seed = cohort.rng.child("loop", len(cohort.steps_taken)).seed()
        try:
            with global_rng.seeded(seed), torch.enable_grad():
                result = self._function(steps.module.train(), loader, **options)
        finally:
            del _running.steps
        if objective.transforms and not steps.count:
            raise RunError(
                "This method corrects each gradient as a torch optimizer steps, and your loop "
                "stepped none over the model that it was given."
            )
        steps.keep_weights()
        if not steps.count and before == _squares(model):
            raise RunError(
                "Your loop changed no weight of the model that it was given. Make the optimizer "
                "inside the loop, from that model's parameters, and train it in place."
            )
        cohort.steps_taken.append(steps.count or length * loader.passes)
        is_number = isinstance(result, Real) or (isinstance(result, Tensor) and result.numel() == 1)
        return float(result) if is_number else None


def _squares(model: Model) -> list[float]:
    return [float(flat.dot(flat)) for flat in map(torch.flatten, model.parameters.values())]


class _Steps:
    """Counts an optimizer's steps, and passes its gradients through the method's transforms."""

    def __init__(self, module: nn.Module, model: Model, objective: Objective) -> None:
        self.module, self.count = module, 0
        self._model, self._transforms = model, objective.transforms
        self._parameters = {n: w for n, w in module.named_parameters() if n in model.weights}
        self._changes_gradients = bool(
            self._transforms or model.network.architecture.gradient_hooks
        )

    def before(self, optimizer: torch.optim.Optimizer, has_closure: bool) -> None:
        stepped = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
        own = {name: w for name, w in self._parameters.items() if id(w) in stepped}
        if not own:  # it trains something else, such as a perturbation
            return
        self.count += 1
        if not self._changes_gradients:
            return
        if has_closure:
            raise RunError("This method corrects each gradient, so step() can take no closure.")
        with torch.no_grad():
            self.keep_weights()
            found = {n: Gradient([w.grad[None]]) for n, w in own.items() if w.grad is not None}
            gradients = through_hooks(self._model, found)
            for transform in self._transforms:
                gradients = transform(gradients, self._model)
            for name, weight in own.items():
                weight.grad = gradients[name].dense(weight[None])[0] if name in gradients else None

    def keep_weights(self) -> None:
        """The loop may have replaced a tensor, and not changed it in place."""
        tensors = self.module.state_dict()
        for name, stacked in self._model.weights.items():
            if tensors[name].data_ptr() != stacked.data_ptr():
                stacked.copy_(tensors[name])


@cache
def _watch_optimizers() -> None:
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    def before(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if steps := getattr(_running, "steps", None):
            steps.before(optimizer, any(args[1:]) or bool(kwargs.get("closure")))

    register_optimizer_step_pre_hook(before)
    torch.optim.SGD([torch.zeros(1)])  # its first use imports much, which no round should pay for
