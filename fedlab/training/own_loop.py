"""`train.update`: the user's plain PyTorch loop as one client's local training."""

import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from itertools import chain
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from fedlab.core import global_rng
from fedlab.core.payload import Tensors
from fedlab.models.architecture import Architecture
from fedlab.models.inputs import remove_adapters
from fedlab.readers.layout import SampleLayout
from fedlab.stacking.model import Model
from fedlab.support.errors import InputError, RunError
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.collating import collated, given_targets
from fedlab.training.gradients import Gradient, through_hooks
from fedlab.training.objective import Objective

_running = threading.local()
_parts: WeakKeyDictionary[Architecture, tuple[Tensors, list[Any]]] = WeakKeyDictionary()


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
        batches: Callable[[int], Iterator[Batch]],
        item: Callable[[int], Batch],
        length: int,
        batch_size: int | None,
    ) -> float | None:
        """Train the one client of `model` in place. Return the loss, if the loop returns one."""
        architecture = model.network.architecture

        def given(batch: Batch) -> Iterator[Any]:
            x = architecture.normalised(batch.x[0])
            y = given_targets(self._layout, batch.y, x.dtype)[0]
            x = x.long() if architecture.takes_indices and not self._layout.inputs else x
            parts = (each.split(batch_size or len(x)) for each in (x, y))
            # Copies, because autograd would take a change to one batch for a change to them all.
            return (collated(self._layout, x.clone(), y.clone()) for x, y in zip(*parts))

        items = Items(lambda row: next(given(item(row))), int(cohort.sizes()))
        loader = Loader(
            lambda turn: chain.from_iterable(map(given, batches(turn))), length, items, batch_size
        )
        before = _norms(model)
        steps = _running.steps = _Steps(_module_over(model), model, objective)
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
        if not steps.count and torch.equal(before, _norms(model)):
            raise RunError(
                "Your loop changed no weight of the model that it was given. Make the optimizer "
                "inside the loop, from that model's parameters, and train it in place."
            )
        cohort.steps_taken.append(steps.count or length * loader.passes)
        is_number = isinstance(result, Real) or (isinstance(result, Tensor) and result.numel() == 1)
        return float(result) if is_number else None


def _norms(model: Model) -> Tensor:
    return torch.stack([weight.norm() for weight in model.parameters.values()])


def _module_over(model: Model) -> nn.Module:
    """Return a fresh module whose tensors are the client's own, so that nothing outlasts a call."""
    architecture = model.network.architecture
    template, empty = _parts_of(architecture)
    # Most of a small module's copy would go into its many empty tables of hooks.
    replacements: dict[int, Any] = {id(each): type(each)() for each in empty}
    replacements |= {id(weight): weight for weight in architecture.frozen.values()}
    for name, stacked in model.weights.items():
        own, like = stacked[0], template[name]
        is_parameter = isinstance(like, nn.Parameter)
        replacements[id(like)] = nn.Parameter(own, like.requires_grad) if is_parameter else own
    module = deepcopy(architecture.module, replacements)
    remove_adapters(module)
    return module


def _parts_of(architecture: Architecture) -> tuple[Tensors, list[Any]]:
    """Return the template's own tensors, and its empty containers."""
    if architecture not in _parts:
        module = architecture.module
        values = (value for each in module.modules() for value in vars(each).values())
        empty = [each for each in values if type(each) in (dict, OrderedDict, set) and not each]
        _parts[architecture] = module.state_dict(keep_vars=True), empty
    return _parts[architecture]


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
