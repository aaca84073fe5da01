"""Trains a policy in place, by GRPO, imitation or DPO, on TRL's trainers."""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from centralized.language.chat import Row
from centralized.training.changed import Changed
from centralized.training.checkpoints import described
from centralized.training.completions import Reward
from centralized.training.policy import Policy
from centralized.training.settings import GroupSettings, Settings, Trained
from fedlab import extras
from fedlab.errors import InputError

Folder = str | os.PathLike[str]
INPUTS = ("prompt", "image")


def require_vllm(setting: str) -> None:
    if not find_spec("vllm"):
        raise InputError(f"{setting} needs a GPU and: pip install 'trl[vllm]'")


def grpo(
    policy: Policy,
    rows: Sequence[Row],
    rewards: Sequence[Reward],
    out: Folder,
    settings: GroupSettings,
    options: Mapping[str, Any] | None = None,
) -> Trained:
    """`options` are further fields of TRL's `GRPOConfig`. Rewards also get the column `ended`.

    A reward with a true attribute `is_advantage` is used as it is, without the group's mean.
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
    job = _bridge().Job(policy, rows, out, settings, options or {}, described(list(rewards)))
    return job.run("GRPO", settings.prompts * settings.group_size, own, reward_funcs=list(rewards))


def imitate(
    policy: Policy,
    rows: Sequence[Row],
    out: Folder,
    settings: Settings,
    options: Mapping[str, Any] | None = None,
) -> Trained:
    """Supervised fine-tuning on each row's `completion`, a text. The prompts carry no loss."""
    own = {"completion_only_loss": True, "max_length": None}
    return _from_examples("SFT", ["completion"], own, policy, rows, out, settings, options)


def prefer(
    policy: Policy,
    rows: Sequence[Row],
    out: Folder,
    settings: Settings,
    options: Mapping[str, Any] | None = None,
) -> Trained:
    """DPO on each row's texts `chosen` and `rejected`."""
    columns = ["chosen", "rejected"]
    return _from_examples(
        "DPO", columns, {"max_length": None}, policy, rows, out, settings, options
    )


def _from_examples(
    kind: str,
    columns: list[str],
    own: dict[str, Any],
    policy: Policy,
    rows: Sequence[Row],
    out: Folder,
    settings: Settings,
    options: Mapping[str, Any] | None,
) -> Trained:
    if not rows:
        raise InputError("There are no examples to train on.")
    longest = max((row[name] for row in rows for name in columns), key=len)
    policy.require_room(rows, len(policy.tokenizer.tokenize(longest)) + 1)
    shared = {"chat_template_kwargs": policy.template_options} if policy.template_options else {}
    examples = [
        Changed(row, INPUTS, **{name: policy.completion(row[name]) for name in columns}, **shared)
        for row in rows
    ]
    job = _bridge().Job(policy, examples, out, settings, options or {})
    return job.run(kind, settings.prompts, own)


def _bridge() -> Any:
    extras.require("trl", "peft")
    return import_module("centralized.training.trl_job")
