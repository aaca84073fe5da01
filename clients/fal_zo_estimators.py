"""Gradients estimated from forward passes alone, for the weights and for the inputs."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.core.randomness import Stream
from fedlab.methods import (
    Batch,
    Gradients,
    Model,
    Tensors,
    cross_entropy,
)
from fedlab.stacking.model import LinearCall, Tape
from fedlab.stacking.steps import Linear
from fedlab.training.attacks import Ascent
from fedlab.training.gradients import Gradient, Loss, through_hooks
from fedlab.training.losses import wrong_log_odds

# Queries run in blocks of about this many numbers per client, which bounds their memory.
_BLOCK = 1 << 19


def weight_gradient(
    model: Model, batch: Batch, directions: int, radius: float, layers: Sequence[LinearCall] = ()
) -> tuple[Gradients, int]:
    """Return g, and the number q of directions that it took.

    g = d / (2 mu q) * sum_j [H(w + mu v_j) - H(w - mu v_j)] v_j, with v_j on the unit sphere.

    The matrices of the dense `layers` are no part of v. Moving a layer's bias moves its outputs, so
    the same estimate for each sample gives delta, the gradient of those outputs. The matrix's is
    then the sum of delta times the sample's input. What is left of v is short, so with `layers` the
    v_j are different axes, of which d give the exact gradient.

    Other weights, such as a convolution's, get q axes of their own. They are too many for the
    factor d / q, whose noise would drown the dense layers. With its root, a step is as long as
    the true gradient's.

    All queries share the batch's dropout masks.
    """
    rng, parameters = batch.rng.child("directions"), model.parameters
    if not layers:
        gradients, used = _estimate(model, batch, parameters, directions, radius, rng)
        return through_hooks(model, gradients), used
    dense = {name for layer in layers for name in (layer.weight, layer.bias)}
    biases = {n: w for n, w in parameters.items() if n in {layer.bias for layer in layers}}
    gradients, used = _estimate(model, batch, biases, directions, radius, rng, layers, 1.0)
    if others := {name: w for name, w in parameters.items() if name not in dense}:
        found = _estimate(model, batch, others, directions, radius, rng.child("others"), (), 0.5)
        gradients, used = gradients | found[0], used + found[1]
    return through_hooks(model, gradients), used


def _estimate(
    model: Model,
    batch: Batch,
    parameters: Tensors,
    directions: int,
    radius: float,
    rng: Stream,
    layers: Sequence[LinearCall] = (),
    power: float | None = None,
) -> tuple[Gradients, int]:
    """With a `power`, the directions are axes, and the estimate has the factor (d / q)^power."""
    flat = torch.cat([value.reshape(len(batch), -1) for value in parameters.values()], dim=1)
    size = flat.shape[1]
    axes = None if power is None else rng.uniform([size], flat).argsort(stable=True)[:, :directions]
    directions = directions if axes is None else axes.shape[1]

    def named(vectors: Tensor) -> dict[str, Tensor]:
        parts = vectors.split([value[0].numel() for value in parameters.values()], dim=-1)
        return {
            name: part.reshape(*vectors.shape[:-1], *value.shape[1:])
            for (name, value), part in zip(parameters.items(), parts)
        }

    estimate, scale = torch.zeros_like(flat), (size / directions) ** (power or 1) / (2 * radius)
    deltas = [
        flat.new_zeros(*batch.y.shape, model.weights[each.weight].shape[1]) for each in layers
    ]
    for first, count in _blocks(directions, sum(w[0].numel() for w in model.parameters.values())):
        if axes is None:
            v = _sphere(rng.normal((count, size), flat, skip=first * size))
        else:
            v = flat.new_zeros(len(flat), count, size)
            v.scatter_(2, axes[:, first : first + count, None], 1)
        above, below = (
            cross_entropy(model.variants(named(moved), batch.x), batch.y[:, None])
            for moved in (torch.add(flat[:, None], v, alpha=step) for step in (radius, -radius))
        )
        estimate += ((batch.mean(above) - batch.mean(below))[:, None] @ v)[:, 0]
        for layer, delta in zip(layers, deltas):
            delta.baddbmm_((above - below).mT, named(v)[str(layer.bias)])
    gradients = {name: Gradient([part]) for name, part in named(estimate * scale).items()}
    for layer, delta in zip(layers, deltas):
        gradients[layer.weight] = Gradient([], [(delta * scale * batch.shares[..., None], layer)])
    return gradients, directions


@torch.no_grad()
def dense_layers(loss: Loss, model: Model, batch: Batch) -> tuple[Tensor, list[LinearCall]]:
    """Return a chain's losses, and the layers whose matrices `weight_gradient` can leave out."""
    losses = loss(replace(model, tape=(tape := Tape())), batch)
    uses = Counter(name for call in tape.calls for name in (call.weight, call.bias))
    own = {name for name in model.parameters if uses[name] == 1}
    return losses, [call for call in tape.calls if {call.weight, call.bias} <= own]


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


def activation_ascent(model: Model, y: Tensor, layer: Linear, radius: float) -> Ascent:
    """Measures how each sample's log-odds respond to each output of the first layer.

    The inputs act through those outputs alone, and linearly, by the layer's known weights.
    """
    frozen, normalised = model.frozen(), model.network.architecture.normalised
    matrix, bias = (frozen.all_weights[str(name)] for name in (layer.weight, layer.bias))
    moves = F.pad(bias.new_full(bias.shape[1:], radius).diag(), (0, 0, 1, 0))  # the first is none

    def ascent(point: Tensor, _: Stream) -> Tensor:
        blocks = moves.split(max(1, _BLOCK // (64 * len(moves))))
        logits = (frozen.variants({str(layer.bias): bias[:, None] + b}, point) for b in blocks)
        odds = torch.cat([wrong_log_odds(each, y[:, None]) for each in logits], 1)
        scaling = normalised(torch.ones_like(point)) - normalised(torch.zeros_like(point))
        return ((odds[:, 1:] - odds[:, :1]).mT @ matrix).view_as(point) * scaling.view_as(point)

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
