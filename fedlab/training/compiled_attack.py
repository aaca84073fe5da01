"""A whole white-box attack in the L-infinity ball, inside the kernels."""

import ctypes
import math

from torch import Tensor

from fedlab.core.randomness import Stream
from fedlab.stacking.kernels.library import address
from fedlab.stacking.model import Model
from fedlab.support.cancellation import stop_if_cancelled
from fedlab.training.attacks import Attack, white_box
from fedlab.training.cohort import Batch
from fedlab.training.compiled_steps import has_samples_for


class _Attack(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("clients", "samples", "steps")),
        *((name, ctypes.c_void_p) for name in ("x", "y", "counts", "keys", "points")),
        *((name, ctypes.c_void_p) for name in ("standing", "moved")),
        *((name, ctypes.c_double) for name in ("radius", "size", "lowest", "highest")),
    )


def worst_inputs(attack: Attack, model: Model, batch: Batch, rng: Stream) -> Tensor:
    """Return where the white-box attack ends, in the kernels if they can run it."""
    found = compiled_attack(attack, model, batch, rng)
    return attack.perturb(batch.x, white_box(model, batch.y), rng) if found is None else found


def compiled_attack(
    attack: Attack,
    model: Model,
    batch: Batch,
    rng: Stream,
    standing: Tensor | None = None,
    moved: Tensor | None = None,
) -> Tensor | None:
    """Return the attacked inputs, or None if the kernels lack this model or this norm.

    It clears `standing` for each sample that is wrong at a point from which a step is taken, and
    sets `moved` for each input that has a gradient there. Both must be contiguous.
    """
    program, weights = model.network.program(False, "cross_entropy"), model.all_weights
    is_plain = attack.norm == "linf" and model.network.architecture.scaling is None
    if not (program and is_plain and attack.eps and program.takes(len(batch), weights)):
        return None
    x, y, counts = (each.contiguous() for each in (batch.x, batch.y, batch.counts))
    if not (y.numel() and has_samples_for(program, "cross_entropy", x.flatten(0, 1), y.flatten())):
        return None
    if y.min() < 0 or y.max() >= program.outputs:
        return None
    stop_if_cancelled()
    points, keys = x.detach().clone(), rng.child("start").keys if attack.random_start else None
    given = _Attack(
        *(*x.shape[:2], attack.steps),
        *map(address, (x, y, counts, keys, points, standing, moved)),
        *(attack.eps, attack.step_size, *(attack.clip or (-math.inf, math.inf))),
    )
    shape = len(x), attack.steps, x.shape[1]
    program.call("attack", shape, frozenset(), {"weights": weights}, given)
    if moved is not None:
        moved[~batch.mask] = True  # padding is not attacked
    return points
