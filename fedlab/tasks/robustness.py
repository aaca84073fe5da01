"""Which held-out samples withstand an attack."""

import torch
from torch import Tensor

from fedlab.core.randomness import Stream
from fedlab.stacking.model import Model
from fedlab.training.attacks import Attack, white_box
from fedlab.training.cohort import Batch
from fedlab.training.compiled_attack import compiled_attack

_NEAR_PROBES = 4  # random points in the ball at which the outputs are held against the sample's
_FAR_PROBES = 16  # random points at which an input must have no gradient to count as hidden


def attack_outcomes(
    model: Model, batch: Batch, correct: Tensor, attack: Attack, restarts: int
) -> list[Tensor]:
    """Return which samples are robust, and which withstood an attack that could not move them.

    A robust sample is classified right at every point that the attack visits. That is evidence
    only if the attack had a gradient for the inputs on which the model depends.
    """
    standing = correct.clone(memory_format=torch.contiguous_format)
    moved = batch.x.new_zeros(batch.x.shape, dtype=torch.bool)
    if not attack.eps:
        return [standing, torch.zeros_like(standing)]

    def see(logits: Tensor) -> None:
        standing.logical_and_(logits.argmax(-1) == batch.y)

    backpropagated, all_moved = white_box(model, batch.y, see), False

    def ascent(point: Tensor, rng: Stream) -> Tensor:
        nonlocal all_moved
        direction = backpropagated(point, rng).nan_to_num(0, 1, -1)
        if not all_moved:
            moved.logical_or_(direction)
            all_moved = moved.is_cpu and bool(moved.all())  # to ask a GPU would be to wait for it
        return direction

    for restart in range(restarts):
        rng = batch.rng.child("attack", restart)
        last = compiled_attack(attack, model, batch, rng, standing, moved)
        see(model(attack.perturb(batch.x, ascent, rng) if last is None else last))
    blind = standing & ~_by_sample(moved)
    if not all_moved:
        blind |= _hides_a_gradient(model, batch, attack, ~moved, standing & ~blind)
    return [standing & ~blind, blind]


def _hides_a_gradient(
    model: Model, batch: Batch, attack: Attack, stuck: Tensor, asked: Tensor
) -> Tensor:
    """Return which of the `asked` samples have outputs that change with inputs whose gradient is
    zero everywhere, as when a model rounds some of its inputs.

    The `stuck` inputs had no gradient near the sample. That alone is common behind a ReLU or a
    max-pool, so they are also tried at random points far from it.
    """
    x, (low, high) = batch.x, attack.box(batch.x)
    rng = batch.rng.child("probe")

    def responding(asked: Tensor) -> Tensor:
        if not (asked := asked & _by_sample(stuck)).any():
            return asked
        # Random points too, because the changes of two inputs may cancel at a corner.
        shares = (rng.child("near", each).uniform(x.shape[1:], x) for each in range(_NEAR_PROBES))
        outputs, same = model(x), asked.clone()
        for point in (low, high, *(low.lerp(high, share) for share in shares)):
            same &= torch.isclose(model(torch.where(stuck, point, x)), outputs).all(-1)
        return asked & ~same

    if not (asked := responding(asked)).any():
        return asked
    gradient = white_box(model, batch.y)
    reach = x.flatten(2).abs().amax(2).view(*x.shape[:2], *[1] * (x.ndim - 2)) + attack.eps
    for probe in range(_FAR_PROBES):
        point = x + reach * rng.child("far", probe).normal(x.shape[1:], x)
        stuck = stuck & (gradient(point, rng).nan_to_num() == 0)
    return responding(asked)


def _by_sample(flags: Tensor) -> Tensor:
    return flags.flatten(2).any(2)
