"""Each client's gradient of its own loss."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch
from torch import Tensor

from fedlab.payload import Tensors
from fedlab.stacking.model import LinearCall, Model, Tape, at_tap
from fedlab.training.cohort import Batch
from fedlab.training.losses import mean_loss_and_slopes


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


Function = TypeVar("Function")
Gradients = dict[str, Gradient]
Loss = Callable[[Model, Batch], Tensor]  # one value per client
Oracle = Callable[[Model, Batch], tuple[Tensor, Gradients]]  # the losses and their gradients


_usual_losses: set[object] = set()


def usual(loss: Function) -> Function:
    """Marks a method that is the mean of `sample_losses` and no more. An override has no mark."""
    _usual_losses.add(loss)
    return loss


def backpropagate(loss: Loss) -> Oracle:
    is_usual = getattr(loss, "__func__", None) in _usual_losses

    def oracle(model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
        if is_usual and (by_hand := model.network.forward_by_hand(model, batch.x)):
            logits, backward = by_hand
            losses, slopes = mean_loss_and_slopes(logits, batch.y, batch.shares)
            return losses, _gather({}, backward(slopes))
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
