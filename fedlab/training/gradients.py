"""Each client's gradient of its own loss."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fedlab.payload import Tensors
from fedlab.stacking.model import Model, Tape
from fedlab.training.cohort import Batch


@dataclass
class Gradient:
    """A sum of tensors and of products g^T x. Adding a product straight onto the weights saves
    writing and reading a whole stack of gradients, which is most of a dense step's time.
    """

    tensors: list[Tensor] = field(default_factory=list)
    products: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def add_to(self, target: Tensor, scale: float = 1.0, keep: float = 1.0) -> Tensor:
        """target <- keep * target + scale * gradient"""
        for output_gradient, inputs in self.products:
            target.baddbmm_(output_gradient.mT, inputs, beta=keep, alpha=scale)
            keep = 1.0
        if keep != 1.0:
            target.mul_(keep)
        for tensor in self.tensors:
            target.add_(tensor, alpha=scale)
        return target


Gradients = dict[str, Gradient]
Loss = Callable[[Model, Batch], Tensor]  # one value per client
Oracle = Callable[[Model, Batch], tuple[Tensor, Gradients]]  # the losses and their gradients


def backpropagate(loss: Loss) -> Oracle:
    def oracle(model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
        tape = Tape()
        result = _differentiate(loss, replace(model, tape=tape), batch)
        return _differentiate(loss, model, batch) if tape.second_order.is_set() else result

    return oracle


def pulled(oracle: Oracle, anchor: Tensors, strength: float) -> Oracle:
    """Adds the gradient of strength/2 |w - anchor|^2, and leaves the reported loss alone."""

    def with_pull(model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
        losses, gradients = oracle(model, batch)
        for name, weight in model.parameters.items():
            pull = (weight - anchor[name]).mul_(strength)
            gradients.setdefault(name, Gradient()).tensors.append(pull)
        return losses, gradients

    return with_pull


@torch.enable_grad()
def _differentiate(loss: Loss, model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
    leaves = {name: value.detach().requires_grad_() for name, value in model.parameters.items()}
    losses = loss(replace(model, weights=model.weights | leaves), batch)
    calls = model.tape.calls if model.tape else []
    # Clients share no weights, so the gradient of the sum holds each client's own.
    found = torch.autograd.grad(
        losses.sum(), [*leaves.values(), *(call.output for call in calls)], allow_unused=True
    )
    gradients: Gradients = defaultdict(Gradient)
    for name, gradient in zip(leaves, found):
        if gradient is not None:
            gradients[name].tensors.append(gradient)
    for call, gradient in zip(calls, found[len(leaves) :]):
        if gradient is not None:
            gradients[call.weight].products.append((gradient, call.input))
            if call.bias:
                gradients[call.bias].tensors.append(gradient.sum(1))
    return losses.detach(), dict(gradients)
