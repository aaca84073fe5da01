"""Gradients estimated from forward passes alone, for the weights and for the inputs."""

import math

import torch
from torch import Tensor

from fedlab.core.randomness import Stream
from fedlab.methods import (
    Batch,
    Gradients,
    Model,
    cross_entropy,
)
from fedlab.training.attacks import Ascent
from fedlab.training.gradients import Gradient, through_hooks
from fedlab.training.losses import wrong_log_odds

# Queries run in blocks of about this many numbers per client, which bounds their memory.
_BLOCK = 1 << 19


def weight_gradient(model: Model, batch: Batch, directions: int, radius: float) -> Gradients:
    """g = d / (2 mu q) * sum_j [H(w + mu v_j) - H(w - mu v_j)] v_j, with v_j on the unit sphere.

    All queries share the batch and its dropout masks.
    """
    parameters = model.parameters
    flat = torch.cat([value.reshape(len(batch), -1) for value in parameters.values()], dim=1)
    size, rng = flat.shape[1], batch.rng.child("directions")

    def named(vectors: Tensor) -> dict[str, Tensor]:
        parts = vectors.split([value[0].numel() for value in parameters.values()], dim=-1)
        return {
            name: part.reshape(*vectors.shape[:-1], *value.shape[1:])
            for (name, value), part in zip(parameters.items(), parts)
        }

    estimate = torch.zeros_like(flat)
    for first, count in _blocks(directions, size):
        v = _sphere(rng.normal((count, size), flat, skip=first * size))
        above, below = (
            batch.mean(cross_entropy(model.variants(named(moved), batch.x), batch.y[:, None]))
            for moved in (torch.add(flat[:, None], v, alpha=step) for step in (radius, -radius))
        )
        estimate += ((above - below)[:, None] @ v)[:, 0]
    estimate *= size / (2 * radius * directions)
    return through_hooks(model, {name: Gradient([part]) for name, part in named(estimate).items()})


def random_ascent(model: Model, y: Tensor, directions: int, radius: float) -> Ascent:
    """The same two-point estimate for each sample's input, up to a positive factor."""
    frozen = model.frozen()

    def ascent(point: Tensor, rng: Stream) -> Tensor:
        flat = point.flatten(2)
        estimate = torch.zeros_like(flat)
        for first, count in _blocks(directions, flat.shape[2] * 64):
            v = _sphere(rng.child(first).normal((flat.shape[1], count, flat.shape[2]), flat))
            logits = _both_sides(frozen, flat[:, :, None], radius * v, point.shape[2:])
            above, below = (wrong_log_odds(side, y[..., None]) for side in logits)
            estimate += ((above - below)[..., None] * v).sum(2)
        return estimate.view_as(point)

    return ascent


def jacobian_ascent(model: Model, batch: Batch, radius: float) -> Ascent:
    """Measures how the logits respond to each input coordinate once, at the batch's mean.

    A step then costs one query per sample, to weigh those responses by the sample's own class
    probabilities. This is exact for a linear model, whose Jacobian is the same everywhere.
    """
    frozen = model.frozen()
    centre = batch.mean(batch.x.flatten(2).mT)[:, None, None]
    size, responses = centre.shape[-1], []
    for first, count in _blocks(size, size):
        steps = centre.new_zeros(count, size)
        steps.diagonal(first).fill_(radius)
        above, below = _both_sides(frozen, centre, steps, batch.x.shape[2:])
        responses.append((above - below)[:, 0] / (2 * radius))
    jacobian = torch.cat(responses, dim=1).mT  # [clients, classes, inputs]

    def ascent(point: Tensor, _: Stream) -> Tensor:
        label = batch.y[..., None]
        rivals = frozen(point).scatter(-1, label, -math.inf).softmax(-1)
        return (rivals.scatter_(-1, label, -1.0) @ jacobian).view_as(point)

    return ascent


def _both_sides(model: Model, centres: Tensor, steps: Tensor, shape: torch.Size) -> list[Tensor]:
    """Logits [clients, centres, steps, classes] at centres + steps and at centres - steps."""
    return [
        model(points.reshape(len(points), -1, *shape)).unflatten(1, points.shape[1:3])
        for points in (centres + steps, centres - steps)
    ]


def _sphere(normal: Tensor) -> Tensor:
    return normal.div_(torch.linalg.vector_norm(normal, dim=-1, keepdim=True))


def _blocks(total: int, numbers_each: int) -> list[tuple[int, int]]:
    length = max(1, _BLOCK // numbers_each)
    return [(first, min(length, total - first)) for first in range(0, total, length)]
