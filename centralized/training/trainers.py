"""Trains a policy in place, by GRPO, imitation or DPO, on TRL's trainers."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from centralized.training.changed import Changed
from centralized.training.checkpoints import described
from centralized.training.completions import Reward
from centralized.training.policy import Policy
from centralized.training.settings import GroupSettings, Settings, Trained, warn_of_no_reward
from fedlab.models.chat import Row
from fedlab.support import extras
from fedlab.support.errors import InputError

Folder = str | os.PathLike[str]
INPUTS = ("prompt", "image")


def grpo(
    policy: Policy,
    rows: Sequence[Row],
    rewards: Sequence[Reward],
    out: Folder,
    settings: GroupSettings,
    options: Mapping[str, Any] | None = None,
) -> Trained:
    """Train by GRPO. `options` are further fields of TRL's `GRPOConfig`.

    Rewards also get the column `ended`. A reward whose attribute `is_advantage` is true is used as
    it is, without subtracting the group's mean.
    """
    if settings.group_size < 2:
        raise InputError("group_size should be at least 2, since samples are compared.")
    if not rows:
        raise InputError("There are no prompts to train on.")
    policy.require_room(rows, settings.max_tokens)
    own = {
        "num_generations": settings.group_size,
        "max_completion_length": settings.max_tokens,
        "temperature": settings.temperature,
        "beta": settings.beta,
        "disable_dropout": True,
        "chat_template_kwargs": policy.template_options,
    }
    job = _job(policy, rows, out, settings, options or {}, described(list(rewards)))
    sequences = settings.prompts * settings.group_size
    return warn_of_no_reward(job.run("GRPO", sequences, own, reward_funcs=list(rewards)))


def imitate(
    policy: Policy,
    rows: Sequence[Row],
    out: Folder,
    settings: Settings,
    options: Mapping[str, Any] | None = None,
) -> Trained:
    """Supervised fine-tuning on each row's `completion`, a text. The prompts carry no loss."""
    job = _job(policy, _examples(policy, rows, ["completion"]), out, settings, options or {})
    return job.run("SFT", settings.prompts, {"completion_only_loss": True, "max_length": None})


def prefer(
    policy: Policy,
    rows: Sequence[Row],
    out: Folder,
    settings: Settings,
    options: Mapping[str, Any] | None = None,
) -> Trained:
    """DPO on each row's texts `chosen` and `rejected`."""
    examples = _examples(policy, rows, ["chosen", "rejected"])
    job = _job(policy, examples, out, settings, options or {})
    return job.run("DPO", settings.prompts, {"max_length": None})


def _examples(policy: Policy, rows: Sequence[Row], columns: list[str]) -> list[Changed]:
    """Check that the rows fit the model, and put their `columns` in the form that TRL takes."""
    if not rows:
        raise InputError("There are no examples to train on.")
    longest = max((row[name] for row in rows for name in columns), key=len)
    policy.require_room(rows, len(policy.tokenizer.tokenize(longest)) + 1)
    shared = {"chat_template_kwargs": policy.template_options} if policy.template_options else {}
    return [
        Changed(row, INPUTS, **{name: policy.completion(row[name]) for name in columns}, **shared)
        for row in rows
    ]


def _job(*arguments: Any) -> Any:
    """Return a `trl_job.Job`. TRL is an optional extra, so it is imported only here."""
    extras.require("trl", "peft")
    from centralized.training.trl_job import Job

    return Job(*arguments)
