"""Any torch optimizer, one client at a time, with its state in tensors that a checkpoint can hold.

The optimizer is made anew for each step and lent its state, so it must keep all of that in
`optimizer.state`. A trial before the run finds out whether it does.
"""

from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from fedlab.config.schema import Train
from fedlab.core.payload import Tensors
from fedlab.support.calls import parse_call
from fedlab.support.errors import InputError, describe, suggest

_STARTED = "started"


def initial_optimizer_state(options: Train, parameters: Tensors, stack: tuple[int, ...]) -> Tensors:
    trial = {name: w[(0,) * len(stack)].clone() for name, w in parameters.items()}
    optimizer = _step(options, trial, {n: torch.ones_like(w) for n, w in trial.items()})
    state = {}
    for name, weight in trial.items():
        state[f"{_STARTED}/{name}"] = weight.new_zeros(stack, dtype=torch.bool)
        for slot, value in optimizer.state[weight].items():
            kind, value = _kind(value), torch.as_tensor(value, dtype=_dtype(value))
            state[f"{kind}.{slot}/{name}"] = value.new_zeros((*stack, *value.shape))
    return state


def step(options: Train, weights: Tensors, gradients: Tensors, state: Tensors) -> None:
    slots = [(key.partition("/")[0], key.partition("/")[2], v) for key, v in state.items()]
    slots = [slot for slot in slots if slot[1] in gradients and slot[0] != _STARTED]
    for client in range(len(next(iter(gradients.values())))):
        own = {name: weights[name][client] for name in gradients}
        lent: dict[str, dict[str, Any]] = {name: {} for name in own}
        for slot, name, values in slots:
            kind, _, key = slot.partition(".")
            if state[f"{_STARTED}/{name}"][client]:
                lent[name][key] = values[client] if kind == "tensor" else values[client].item()
        optimizer = _step(options, own, {n: g[client] for n, g in gradients.items()}, lent)
        for slot, name, values in slots:
            values[client] = optimizer.state[own[name]][slot.partition(".")[2]]
        for name in own:
            state[f"{_STARTED}/{name}"][client] = True


@torch.no_grad()
def check(options: Train, parameters: Tensors) -> None:
    """Three steps our way must equal three of one optimizer that lives on."""
    theirs = {name: weight.clone() for name, weight in parameters.items()}
    ours = {name: weight[None].clone() for name, weight in parameters.items()}
    try:
        optimizer, state = _make(options, theirs), initial_optimizer_state(options, ours, (1,))
        for turn in (1, 2, 3):
            for weight in theirs.values():
                weight.grad = (weight + turn).sin()
            optimizer.step()
            step(options, ours, {name: (w + turn).sin() for name, w in ours.items()}, state)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"train.optimizer={options.optimizer} raised {describe(error)}") from error
    if not all(torch.allclose(ours[name][0], weight) for name, weight in theirs.items()):
        raise InputError(
            f"train.optimizer={options.optimizer} draws random numbers, or remembers something "
            "outside optimizer.state, so a run with it could not be repeated or resumed."
        )


def _step(
    options: Train, weights: Tensors, gradients: Tensors, state: dict[str, Any] | None = None
) -> torch.optim.Optimizer:
    optimizer = _make(options, weights)
    for name, weight in weights.items():
        weight.grad = gradients[name]
        optimizer.state[weight].update(state[name] if state else {})
    optimizer.step()
    return optimizer


def _make(options: Train, weights: Tensors) -> torch.optim.Optimizer:
    kind, arguments = optimizer_class(options.optimizer)
    decay = {"weight_decay": options.weight_decay} if options.weight_decay else {}
    return kind(list(weights.values()), lr=options.lr, **decay, **arguments)


@cache
def optimizer_class(text: str) -> tuple[Any, dict[str, Any]]:
    """Return the class that `train.optimizer` names, and its arguments."""
    path, arguments = parse_call("train.optimizer", text)
    if "lr" in arguments:
        raise InputError("The learning rate is train.lr. Leave it out of train.optimizer.")
    module, _, name = path.rpartition(".")
    try:
        known = {
            key.lower(): value
            for key, value in vars(import_module(module or "torch.optim")).items()
            if isinstance(value, type) and issubclass(value, torch.optim.Optimizer)
        }
    except ImportError as error:
        raise InputError(f"train.optimizer={text}: {describe(error)}") from None
    if name.lower() not in known:
        raise InputError(
            f"train.optimizer={text} is not sgd, adam or an optimizer in "
            f"{module or 'torch.optim'}.{suggest(name, known)}"
        )
    return known[name.lower()], arguments


def _kind(value: Any) -> str:
    return "tensor" if isinstance(value, Tensor) else "number"


def _dtype(value: Any) -> torch.dtype | None:
    return torch.float64 if isinstance(value, float) else None
