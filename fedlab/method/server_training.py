"""SGD on the server, for the methods that fit something to what their clients send."""

from collections.abc import Callable

import torch
from torch import Tensor

from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream


@torch.enable_grad()
def descend(
    loss: Callable[[Tensors, Tensor, Tensor], Tensor],
    weights: Tensors,
    samples: tuple[Tensor, Tensor],
    rng: Stream,
    *,
    lr: float,
    epochs: int,
    batch_size: int,
) -> tuple[Tensors, float]:
    """Return new weights after shuffled epochs on `loss(weights, x, y)`, and the last mean loss."""
    weights, (x, y) = {n: w.clone().requires_grad_() for n, w in weights.items()}, samples
    total = x.new_zeros(())
    for epoch in range(epochs if len(x) else 0):
        for rows in rng.child(epoch).uniform([len(x)], x)[0].argsort(stable=True).split(batch_size):
            value = loss(weights, x[rows], y[rows])
            gradients = torch.autograd.grad(value, list(weights.values()))
            if epoch == epochs - 1:
                total += value.detach() * len(rows) / len(x)
            for weight, gradient in zip(weights.values(), gradients):
                weight.data.sub_(gradient, alpha=lr)
    return {name: weight.detach() for name, weight in weights.items()}, float(total)
