"""Each client's gradient of its own loss."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fedlab.core.payload import Tensors
from fedlab.stacking.model import LinearCall, Model, Tape, at_tap
from fedlab.training.cohort import Batch


@dataclass
class Gradient:
    """A sum of tensors and of products g^T x. Adding a product straight onto the weights saves
    writing and reading a whole stack of gradients, which is most of a dense step's time.
    """

    tensors: list[Tensor] = field(default_factory=list)
    products: list[tuple[Tensor, LinearCall]] = field(default_factory=list)

    def add_to(self, target: Tensor, scale: float = 1.0, keep: float = 1.0) -> Tensor:
        """target <- keep * target + scale * gradient"""
        for output_gradient, call in self.products:
            # Scaling the small factor is a third faster than a product with a scale.
            factor = output_gradient if scale == 1 else output_gradient * scale
            if target.ndim == 3:
                target.baddbmm_(factor.mT, call.input, beta=keep)
            elif target.is_contiguous() and not call.tap:
                target.flatten(2).baddbmm_(factor.mT, call.input, beta=keep)
            else:
                part = at_tap(target if keep == 1.0 else target.mul_(keep), call.tap)
                part.add_(torch.bmm(factor.mT, call.input).view(part.shape))
            keep = 1.0
        if keep != 1.0:
            target.mul_(keep)
        for tensor in self.tensors:
            target.add_(tensor, alpha=scale)
        return target

    def dense(self, like: Tensor) -> Tensor:
        """Return the gradient as a new tensor, for weights `like`."""
        return self.add_to(like.new_zeros(like.shape))


Gradients = dict[str, Gradient]
Loss = Callable[[Model, Batch], Tensor]  # one value per client
GradientFn = Callable[[Model, Batch], tuple[Tensor, Gradients]]  # the losses and their gradients


def as_gradients(tensors: Tensors) -> Gradients:
    """Return stacked tensors in the form in which an optimizer takes gradients."""
    return {name: Gradient([value]) for name, value in tensors.items()}


def gradients_of(loss: Loss, model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
    tape = Tape()
    losses, gradients = _differentiate(loss, replace(model, tape=tape), batch)
    if tape.second_order.is_set():
        losses, gradients = _differentiate(loss, model, batch)
    return losses, through_hooks(model, gradients)


def through_hooks(model: Model, gradients: Gradients) -> Gradients:
    """Return the gradients as the hooks on the module's parameters leave them."""
    hooks = model.network.architecture.gradient_hooks
    if not hooks:
        return gradients
    dense = {
        name: gradient.dense(model.weights[name])
        for name, gradient in gradients.items()
        if name in hooks.names
    }
    hooks.apply(model.weights, dense, model.noise)
    return gradients | {name: Gradient([value]) for name, value in dense.items()}


@torch.enable_grad()
def _differentiate(loss: Loss, model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
    leaves = {name: value.detach().requires_grad_() for name, value in model.parameters.items()}
    losses = loss(replace(model, weights=model.weights | leaves), batch)
    calls, outputs = (model.tape.calls, model.tape.outputs) if model.tape else ([], [])
    # Clients share no weights, so the gradient of the sum holds each client's own.
    found = torch.autograd.grad(losses.sum(), [*leaves.values(), *outputs], allow_unused=True)
    gradients = {name: Gradient([g]) for name, g in zip(leaves, found) if g is not None}
    return losses.detach(), _gather(gradients, zip(calls, found[len(leaves) :]))


def _gather(gradients: Gradients, calls: Iterable[tuple[LinearCall, Tensor | None]]) -> Gradients:
    for call, gradient in calls:
        if gradient is not None:
            gradients.setdefault(call.weight, Gradient()).products.append((gradient, call))
            if call.bias:
                gradients.setdefault(call.bias, Gradient()).tensors.append(gradient.sum(1))
    return gradients
