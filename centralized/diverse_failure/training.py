"""Training for diverse failure on TRL's GRPO trainer."""

from collections.abc import Mapping, Sequence
from typing import Any

from centralized.diverse_failure.answers import INSTRUCTION, Extract, extract_answer
from centralized.diverse_failure.problems import instruction_for, read_problems, rows_of
from centralized.diverse_failure.rewards import AntiVoteReward, DiverseFailureReward, Mode
from centralized.language.rows import Data
from centralized.training import Policy, Trained
from centralized.training.completions import Reward
from centralized.training.settings import GroupSettings
from centralized.training.trainers import Folder, grpo
from fedlab.support.errors import InputError


def train(
    model: Any,
    data: Data,
    out: Folder,
    *,
    alpha: float = 1,
    mode: Mode = "collision",
    anti_votes: bool = False,
    extract: Extract = extract_answer,
    instruction: str = INSTRUCTION,
    trl: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Trained:
    """Trains `model` in place, or goes on from the checkpoint in `out`."""
    checked, problems = GroupSettings.of(settings), read_problems(data)
    rewards: list[Reward] = [
        DiverseFailureReward(extract, alpha, mode, group_size=checked.group_size)
    ]
    if anti_votes:
        rewards.append(AntiVoteReward(extract, group_size=checked.group_size))
    options = options_for(mode, trl or {})
    policy = Policy.of(model)
    rows: Sequence[Any] = rows_of(policy, problems, instruction_for(instruction, anti_votes))
    return grpo(policy, rows, rewards, out, checked, options)


def options_for(mode: Mode, given: Mapping[str, Any]) -> dict[str, Any]:
    """Scaling by the deviation would cancel alpha in a group that is all wrong."""
    own = {"scale_rewards": "none"}
    if mode == "collision":
        return {**own, **given}
    own["multi_objective_aggregation"] = "sum_then_normalize"
    if changed := [name for name in own if given.get(name, own[name]) != own[name]]:
        raise InputError(f"In mode vote the reward is the advantage, so {changed[0]} is fixed.")
    return {**own, "loss_type": "dr_grpo", **given}  # it weighs no sample by its length
