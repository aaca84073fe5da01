"""What every trainer takes, and what it gives back."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from centralized.arguments import checked
from centralized.training.policy import Policy
from fedlab.config.schema import Count, NonNegative, Positive, Section, Seed, Whole
from fedlab.support.errors import InputError


class Settings(Section):
    steps: Count = 100
    prompts: Count = 64  # in a step, over all processes
    batch_size: Count = 8  # sequences in one pass of one process, at most
    learning_rate: Positive = 1e-6
    lora: Count | None = None  # the rank
    save_every: Whole = 50  # at 0, after the last step alone
    seed: Seed = 0

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        return checked(cls, given)


class GroupSettings(Settings):
    group_size: Count = 8
    max_tokens: Count = 256
    temperature: Positive = 1
    beta: NonNegative = 0  # of the KL divergence from the model as it was given


@dataclass(frozen=True)
class Trained:
    policy: Policy
    history: list[dict[str, float]]  # a row for each step
    folder: Path  # of the trained model


def warn_of_no_reward(trained: Trained) -> Trained:
    if not any(row.get("reward") or row.get("reward_std") for row in trained.history):
        warnings.warn(
            "The reward averaged 0 in every step, so there may have been nothing to learn from. "
            "Try easier prompts or more max_tokens, and try the reward on a right answer.",
            stacklevel=3,
        )
    return trained


def require_vllm(setting: str) -> None:
    if not find_spec("vllm"):
        raise InputError(f"{setting} needs a GPU and: pip install 'trl[vllm]'")
