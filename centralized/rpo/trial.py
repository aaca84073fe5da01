"""A few steps that find out whether an environment keeps to its interface."""

from typing import Any

import torch
from torch import Tensor

from centralized.arguments import require
from fedlab.config.schema import Count
from fedlab.support.errors import InputError, describe

_COPIES, _STEPS = 3, 4


@torch.enable_grad()
def first_observations(env: Any, device: str) -> Tensor:
    """Raises InputError for an environment that RPO cannot learn in."""
    if hasattr(env, "observation_space") and not hasattr(env, "observe"):
        raise InputError(
            "A gymnasium environment has no gradients, so it can only evaluate a policy. Write its "
            "dynamics in torch, as centralized.rpo.Environment describes."
        )
    for name in ("action_size", "episode_length", "reset", "step", "observe"):
        if not hasattr(env, name):
            raise InputError(f"The environment has no {name}. See centralized.rpo.Environment.")
    require(Count, action_size=env.action_size, episode_length=env.episode_length)
    try:
        state = _checked("reset", env.reset(_COPIES), None).to(device)
        observations = _checked("observe", env.observe(state), 2)
        actions = torch.full((_COPIES, env.action_size), 0.1).to(observations).requires_grad_()
        total = observations.new_zeros(())
        for _ in range(_STEPS):  # a reward may follow its action only later
            before, kept = state, state.detach().clone()
            state, reward, terminated = env.step(state, actions)
            total = total + _checked("the reward", reward, 1).sum()
            if not torch.equal(before, kept) or _checked("step", state, None).shape != kept.shape:
                raise InputError("step should leave its state alone, and return a new one like it.")
            if _checked("terminated", terminated, 1).dtype != torch.bool:
                raise InputError(f"terminated should be Boolean, not {terminated.dtype}.")
        slopes = (
            torch.autograd.grad(total, actions, allow_unused=True)
            if total.requires_grad
            else [None]
        )
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The environment raised {describe(error)}") from error
    if slopes[0] is None or not (state.requires_grad and env.observe(state).requires_grad):
        what = "rewards" if slopes[0] is None else "next states or their observations"
        raise InputError(
            f"The {what} have no gradient in the actions. Compute them in torch, without detach, "
            "NumPy or comparisons."
        )
    _checked("the rewards' gradient", slopes[0], 2)
    return observations.detach()


def _checked(what: str, value: Any, axes: int | None) -> Tensor:
    if (
        not isinstance(value, Tensor)
        or value.shape[:1] != (_COPIES,)
        or axes not in (None, value.ndim)
    ):
        found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        wanted = {None: "[n, ...]", 1: "[n]", 2: "[n, features]"}[axes]
        raise InputError(f"For n={_COPIES}, {what} should give a tensor {wanted}, not {found}.")
    if not value.isfinite().all():
        raise InputError(f"In the environment, {what} gives NaN or infinity.")
    return value
