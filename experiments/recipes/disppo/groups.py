"""GRPO and DAPO on TRL, with the samples and the updates that PPO gets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from centralized.disppo import DisPPOConfig
from centralized.training import Policy, Trained, trainers
from centralized.training.completions import Reward
from centralized.training.settings import GroupSettings
from fedlab.models.chat import Row
from fedlab.support.errors import InputError

_CLIP_HIGHER = 1.4  # DAPO's upper bound is 0.28, where its lower one is 0.2


def require_groups(config: DisPPOConfig) -> None:
    if config.group_size < 2:
        raise InputError("GRPO and DAPO compare samples, so method.group_size should exceed 1.")
    if config.prompts % config.minibatches:
        raise InputError("For GRPO and DAPO, method.minibatches should divide method.prompts.")


def train_in_groups(
    arm: str,
    policy: Policy,
    rows: Sequence[Row],
    reward: Reward,
    folder: Path,
    config: DisPPOConfig,
    more: Mapping[str, Any],
) -> Trained:
    """TRL calls each update a step. The history counts batches of samples, as PPO's does."""
    updates = config.epochs * config.minibatches
    settings = GroupSettings.of(
        config.model_dump(include=set(GroupSettings.model_fields))
        | {"steps": config.steps * updates, "save_every": config.save_every * updates}
        | {"prompts": config.prompts // config.minibatches}
    )
    options: dict[str, Any] = {
        "loss_type": arm,
        "generation_batch_size": config.sequences,
        "num_iterations": config.epochs,
        "epsilon": config.clip,
        "max_grad_norm": config.max_grad_norm,
    }
    if arm == "dapo":
        options |= {"epsilon_high": _CLIP_HIGHER * config.clip, "mask_truncated_completions": True}
    trained = trainers.grpo(policy, rows, [reward], folder, settings, options | dict(more))
    firsts = enumerate(trained.history[::updates], 1)
    return replace(trained, history=[row | {"round": step} for step, row in firsts])
