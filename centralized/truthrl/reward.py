"""The ternary reward, as a reward function of TRL's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from centralized.arguments import require
from centralized.training.completions import text_of
from centralized.truthrl.judges import Judge, judge_or_default, label_of
from centralized.truthrl.metrics import FIGURES, truthfulness
from fedlab.support.errors import InputError


class TernaryReward:
    """Reads the column `answers`. `abstain=-1` makes it the binary reward.

    `abstain_unknown` pays for an abstention where the column `known` is false.
    """

    def __init__(
        self,
        judge: Judge | None = None,
        correct: float = 1,
        abstain: float = 0,
        wrong: float = -1,
        *,
        abstain_unknown: float | None = None,
    ) -> None:
        require(float, correct=correct, abstain=abstain, wrong=wrong)
        require(float | None, abstain_unknown=abstain_unknown)
        if not (wrong <= abstain <= correct and wrong < correct):
            raise InputError(
                f"The rewards should be in the order wrong <= abstain <= correct, and not all "
                f"equal: they are {wrong}, {abstain} and {correct}."
            )
        self.judge, self.abstain_unknown = judge_or_default(judge), abstain_unknown
        self.correct, self.abstain, self.wrong = float(correct), float(abstain), float(wrong)
        self.__name__ = "ternary_reward"

    @property
    def scale_rewards(self) -> str:
        """For `GRPOConfig`. Dividing by a group's deviation would distort an uneven cost."""
        is_even = math.isclose(self.correct - self.abstain, self.abstain - self.wrong)
        return "group" if is_even or self.abstain == self.wrong else "none"

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        answers: Sequence[Any] | None = None,
        log_metric: Callable[[str, float], None] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        if answers is None or not len(prompts) == len(completions) == len(answers):
            raise InputError("The reward needs a prompt and `answers` for each completion.")
        if self.abstain_unknown is not None and "known" not in columns:
            raise InputError("abstain_unknown needs the column known: see probe_knowledge.")
        yes, rewards = [True] * len(prompts), list[float | None]()
        questions, ended = columns.get("question", prompts), columns.get("ended", yes)
        cases = zip(questions, completions, answers, ended, columns.get("known", yes))
        for question, completion, own, has_ended, is_known in cases:
            label = label_of(self.judge, text_of(question), text_of(completion), own, has_ended)
            if label == "abstain" and not is_known and self.abstain_unknown is not None:
                rewards.append(float(self.abstain_unknown))
            else:
                rewards.append(getattr(self, label or "wrong"))
            if log_metric:  # TRL averages over the calls of all processes
                log_metric("unjudged", float(label is None))
                for name in FIGURES:
                    log_metric(name, getattr(truthfulness([label]), name))
        return rewards
