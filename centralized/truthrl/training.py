"""TruthRL on TRL's GRPO trainer."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from centralized.language.rows import Data
from centralized.training import Policy, Trained
from centralized.training.settings import GroupSettings
from centralized.training.trainers import Folder, grpo
from centralized.truthrl.answering import MAX_TOKENS
from centralized.truthrl.questions import INSTRUCTION, read_questions, rows_of
from centralized.truthrl.reward import TernaryReward
from fedlab.config.schema import Count, NonNegative
from fedlab.models.chat import Row
from fedlab.support.errors import InputError


class TruthSettings(GroupSettings):
    max_tokens: Count = MAX_TOKENS
    beta: NonNegative = 0.001


def train(
    model: Any,
    data: Data,
    out: Folder,
    reward: TernaryReward | None = None,
    *,
    instruction: str = INSTRUCTION,
    trl: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Trained:
    """Trains `model` in place, or goes on from the checkpoint in `out`."""
    checked, questions = TruthSettings.of(settings), read_questions(data)
    reward = reward or TernaryReward()
    if not isinstance(reward, TernaryReward):
        raise InputError("reward should be a TernaryReward. A judge goes into that.")
    if reward.abstain_unknown is not None and questions[0].known is None:
        raise InputError("abstain_unknown needs the column known: see probe_knowledge.")
    policy = Policy.of(model)
    trained = train_on(policy, rows_of(policy, questions, instruction), out, reward, checked, trl)
    if reward.abstain > reward.wrong and not any(r.get("abstention") for r in trained.history):
        warnings.warn(
            "No sample abstained, so the model could not learn to. Allow it in the instruction, "
            "or first fine-tune on some abstentions.",
            stacklevel=2,
        )
    return trained


def train_on(
    policy: Policy,
    rows: Sequence[Row],
    out: Folder,
    reward: TernaryReward,
    settings: TruthSettings,
    trl: Mapping[str, Any] | None = None,
) -> Trained:
    options = {"loss_type": "grpo", "scale_rewards": reward.scale_rewards, **(trl or {})}
    return grpo(policy, rows, [reward], out, settings, options)
