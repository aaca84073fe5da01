"""What local training descends, as a value whose parts an engine can read."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, replace

from torch import Tensor

from fedlab.core.payload import Tensors
from fedlab.stacking.model import Model
from fedlab.training.accumulation import WeightOf, accumulated_gradients
from fedlab.training.cohort import Batch
from fedlab.training.compiled_steps import compiled_gradients
from fedlab.training.feature_term import FeatureTerm
from fedlab.training.gradients import Gradient, Gradients, Loss, as_gradients, gradients_of

GradientTransform = Callable[[Gradients, Model], Gradients]


@dataclass(frozen=True)
class Objective:
    """A loss, and the transforms that its gradient passes through on its way to the optimizer.

    Each method below returns a new objective with one more transform, and they apply in that
    order. None of them changes the loss that is reported. A tensor given to them may be one for
    all clients, or stacked with a row for each client of the cohort.
    """

    loss: Loss
    shortcut: str | None = None  # the kernels' name for `loss`, if it is the task's usual one
    transforms: tuple[GradientTransform, ...] = ()
    term: FeatureTerm | None = None  # what `loss` adds to the `shortcut`
    weight_of: WeightOf | None = None  # if a batch's gradient is accumulated over passes

    def __call__(self, model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
        compiled = (
            self.shortcut and not self.term and compiled_gradients(self.shortcut, model, batch)
        )
        if self.weight_of:
            losses, gradients = accumulated_gradients(self.loss, self.weight_of, model, batch)
        else:
            losses, gradients = compiled or gradients_of(self.loss, model, batch)
        for transform in self.transforms:
            gradients = transform(gradients, model)
        return losses, gradients

    def dense(self, model: Model, batch: Batch) -> tuple[Tensor, Tensors]:
        """Return the losses, and the gradients as stacked tensors. An unused weight has none."""
        losses, gradients = self(model, batch)
        return losses, {name: each.dense(model.weights[name]) for name, each in gradients.items()}

    def with_feature_term(self, term: FeatureTerm, whole: Loss) -> Objective:
        """Add `term` to the task's loss. `whole` is that sum in torch, for all other paths."""
        return replace(self, loss=whole, term=term, weight_of=None)

    def with_proximal_term(self, anchor: Tensors, strength: float) -> Objective:
        """Add strength/2 |w - anchor|^2, over the trained weights that `anchor` names."""
        return self._then(ProximalTerm(anchor, strength))

    def with_linear_term(self, slopes: Tensors) -> Objective:
        """Add <slopes, w>, which adds `slopes` to every gradient, as a control variate does."""
        return self._then(LinearTerm(slopes))

    def only(self, names: Container[str]) -> Objective:
        """Train the weights of these names, and leave the others as they are."""
        return self._then(Only(names))

    def summed_into(self, sums: Tensors) -> Objective:
        """Add each step's gradients to the stacked `sums`, in place."""
        return self._then(SumInto(sums))

    def transformed(self, function: Callable[[Tensors], Tensors]) -> Objective:
        """Pass each step's gradients, by name and stacked, through `function`."""
        return self._then(Transformed(function))

    def _then(self, transform: GradientTransform) -> Objective:
        return replace(self, transforms=(*self.transforms, transform))


@dataclass(frozen=True)
class ProximalTerm:
    anchor: Tensors
    strength: float

    def __call__(self, gradients: Gradients, model: Model) -> Gradients:
        for name, weight in model.parameters.items():
            if name in self.anchor:
                pull = (weight - _rows_for(weight, self.anchor[name])).mul_(self.strength)
                gradients.setdefault(name, Gradient()).tensors.append(pull)
        return gradients


@dataclass(frozen=True)
class LinearTerm:
    slopes: Tensors

    def __call__(self, gradients: Gradients, model: Model) -> Gradients:
        for name in gradients.keys() & self.slopes.keys():  # as in torch, unused weights stay
            gradients[name].tensors.append(_rows_for(model.weights[name], self.slopes[name]))
        return gradients


@dataclass(frozen=True)
class Only:
    names: Container[str]

    def __call__(self, gradients: Gradients, model: Model) -> Gradients:
        return {name: gradient for name, gradient in gradients.items() if name in self.names}


@dataclass(frozen=True)
class SumInto:
    sums: Tensors

    def __call__(self, gradients: Gradients, model: Model) -> Gradients:
        for name in gradients.keys() & self.sums.keys():
            dense = gradients[name].dense(model.weights[name])
            self.sums[name][: len(dense)].add_(dense)
            gradients[name] = Gradient([dense])
        return gradients


@dataclass(frozen=True)
class Transformed:
    function: Callable[[Tensors], Tensors]

    def __call__(self, gradients: Gradients, model: Model) -> Gradients:
        dense = {name: gradient.dense(model.weights[name]) for name, gradient in gradients.items()}
        return as_gradients(self.function(dense))


def _rows_for(weight: Tensor, values: Tensor) -> Tensor:
    """A batch holds the first few clients of the cohort only."""
    return values[: len(weight)] if values.ndim == weight.ndim else values
