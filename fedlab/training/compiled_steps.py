"""Steps of local training inside the kernels, on the task's usual loss."""

import ctypes
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.core.payload import Tensors
from fedlab.stacking.kernels.library import address
from fedlab.stacking.kernels.program import Program
from fedlab.stacking.model import Model
from fedlab.support.cancellation import stop_if_cancelled
from fedlab.training.cohort import Batch
from fedlab.training.feature_term import LoadedTerm
from fedlab.training.gradients import Gradient, Gradients, through_hooks

_LOSSES, _OPTIMIZERS = ("cross_entropy", "squared_error"), ("sgd", "adam", None)  # as in kernels.c
_PRODUCTS = 1 << 33  # of one call, which cannot be cancelled


class _Training(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("clients", "steps", "width")),
        *((name, ctypes.c_void_p) for name in ("x", "y", "rows", "counts", "keys", "losses")),
        *((name, ctypes.c_void_p) for name in ("shares", "term", "arrays", "settings")),
        *((name, ctypes.c_int64) for name in ("loss", "optimizer")),
        *((name, ctypes.c_double) for name in ("rate", "momentum", "decay", "pull", "clip")),
    )


class Steps(NamedTuple):
    """Some batches of the first few clients of a stack, as rows of `x` and `y`."""

    x: Tensor
    y: Tensor
    rows: NDArray[np.int64]  # [clients, steps, samples]
    counts: NDArray[np.int64]  # [clients, steps]: how many of the samples are real
    keys: NDArray[np.uint64]  # [clients, steps, dropouts]

    @classmethod
    def of(cls, program: Program, model: Model, batch: Batch) -> "Steps":
        x = model.network.architecture.normalised(batch.x).flatten(0, 1)
        rows = np.arange(len(x)).reshape(len(batch), 1, -1)
        keys = program.dropout_keys(model.noise, len(batch))[:, None]
        return cls(x, batch.y.flatten(0, 1), rows, batch.counts.numpy()[:, None], keys)


def has_samples_for(program: Program, loss: str, x: Tensor, y: Tensor) -> bool:
    """Return whether the kernels can read `x` [samples, ...] and its targets."""
    fits = y.dtype == torch.int64 if loss == "cross_entropy" else program.can_read(y)
    is_one_each = x.numel() == len(x) * program.inputs and y.shape == (len(x),)
    return fits and is_one_each and y.is_cpu and program.can_read(x)


def steps_at_once(program: Program, steps: Steps) -> int:
    work = int(steps.counts.sum()) * program.products
    return max(1, steps.rows.shape[1] * _PRODUCTS // max(work, 1))


def take_steps(
    program: Program,
    loss: str,
    steps: Steps,
    trained: frozenset[str],
    stacks: Mapping[str, Tensors],
    optimizer: str | None = None,
    term: LoadedTerm | None = None,
    shares: NDArray[np.int64] | None = None,
    **settings: float,
) -> NDArray[np.float64]:
    """Change `stacks` in place, and return each client's sum of the losses of its samples.

    With `shares`, every client starts from the same weights and all steps are one call, which
    writes only the weighted sum of the changes.
    """
    clients, count, _ = steps.rows.shape
    losses, data = np.zeros(clients), [each.contiguous() for each in steps[:2]]
    at_once = count if shares is not None else steps_at_once(program, steps)
    for first in range(0, count, at_once):
        stop_if_cancelled()
        own: list[Any] = [np.ascontiguousarray(a[:, first : first + at_once]) for a in steps[2:]]
        training = _Training(
            *(*own[0].shape, *map(address, (*data, *own, losses, shares))),
            *(term.addresses if term else [None] * 3),
            *(_LOSSES.index(loss), _OPTIMIZERS.index(optimizer)),
            **settings,
        )
        shape = own[0].shape if shares is None else (1, *own[0].shape[1:])  # one sum, one thread
        program.call("train", shape, trained, stacks, training)
    return losses


def compiled_gradients(loss: str, model: Model, batch: Batch) -> tuple[Tensor, Gradients] | None:
    """Return one batch's losses and gradients, for an optimizer that the kernels lack."""
    program, weights = model.network.program(model.training, loss), model.all_weights
    if not (program and batch.x.numel() and program.takes(len(batch), weights)):
        return None
    steps = Steps.of(program, model, batch)
    if not has_samples_for(program, loss, steps.x, steps.y):
        return None
    sums = {n: w.new_zeros(w.shape) for n, w in model.parameters.items() if n in program.names}
    losses = take_steps(program, loss, steps, frozenset(sums), {"weights": weights, "sums": sums})
    means = torch.from_numpy(losses / np.maximum(steps.counts[:, 0], 1)).to(batch.x.dtype)
    return means, through_hooks(model, {name: Gradient([each]) for name, each in sums.items()})
