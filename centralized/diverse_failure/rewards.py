"""The diverse failure reward and the anti-vote's, as reward functions of TRL's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from centralized.arguments import require
from centralized.diverse_failure import answers as parsing
from centralized.diverse_failure.answers import Extract, counted, gold_answer
from centralized.diverse_failure.groups import Ballot, groups_of
from centralized.diverse_failure.voting import leaders, share_of_win
from centralized.language.equality import key_of, same_answer
from centralized.training.completions import text_of
from fedlab.config.schema import Count, NonNegative
from fedlab.support.errors import InputError

Mode = Literal["collision", "vote"]


class _GroupReward(ABC):
    """Reads the column `answer`. A completion that the limit of tokens cut off has no answer."""

    is_advantage, scale_rewards = False, "none"

    def __init__(self, extract: Extract, group_size: int) -> None:
        require(Count, group_size=group_size)
        parsing.require_extract(extract)
        self.extract, self.group_size = extract, int(group_size)

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        answer: Sequence[Any] | None = None,
        log_metric: Callable[[str, float], None] | None = None,
        **columns: Any,
    ) -> list[float]:
        if answer is None or not len(prompts) == len(completions) == len(answer):
            raise InputError("The reward needs a prompt and an `answer` for each completion.")
        is_training = "trainer_state" in columns
        if self.is_advantage and is_training and "ended" not in columns:
            raise InputError(
                "TRL takes the group's mean off a reward, which biases mode vote. Use "
                "centralized.diverse_failure.train."
            )
        texts = [
            (
                str(prompt),
                *_keys(gold_answer(gold), self._read(text_of(own)) if ended else (None, None)),
            )
            for prompt, own, gold, ended in zip(
                prompts, completions, answer, columns.get("ended", [True] * len(prompts))
            )
        ]
        rewards = []
        for group, place in groups_of(texts, self.group_size, is_training):
            own, others = group[place], group[:place] + group[place + 1 :]
            rewards.append(float(self._reward(own, others)))
            for name, value in self._metrics(own, others).items() if log_metric else ():
                log_metric(name, float(value))  # type: ignore[misc]
        return rewards

    def _read(self, solution: str) -> tuple[str | None, str | None]:
        return counted(self.extract(solution)), None

    @abstractmethod
    def _reward(self, own: Ballot, others: list[Ballot]) -> float: ...

    @abstractmethod
    def _metrics(self, own: Ballot, others: list[Ballot]) -> Mapping[str, float]:
        """TRL averages each over the samples of all processes."""


class DiverseFailureReward(_GroupReward):
    """In mode `collision` a right answer gets 1, and a wrong one -`alpha` times the share of the
    group's others that gave it too. No answer gets -`alpha`, so garbage is not diversity.

    In mode `vote` a sample gets what it adds to the chance that its group's vote is right.
    """

    def __init__(
        self,
        extract: Extract = parsing.extract_answer,
        alpha: float = 1,
        mode: Mode = "collision",
        *,
        group_size: int = 8,
    ) -> None:
        super().__init__(extract, group_size)
        require(NonNegative, alpha=alpha)
        require(Mode, mode=mode)
        if group_size < 3 and (alpha or mode == "vote"):
            raise InputError("group_size should be at least 3: in a pair, spreading earns nothing.")
        self.alpha, self.mode, self.is_advantage = float(alpha), mode, mode == "vote"
        self.__name__ = "diverse_failure"

    def _reward(self, own: Ballot, others: list[Ballot]) -> float:
        if self.mode == "vote":
            return _win([own, *others]) - _win(others)
        if own.answer in (own.right, None):
            return 1 if own.answer else -self.alpha
        return -self.alpha * sum(o.answer == own.answer for o in others) / max(len(others), 1)

    def _metrics(self, own: Ballot, others: list[Ballot]) -> Mapping[str, float]:
        is_error = own.answer not in (own.right, None)
        return {
            "accuracy": own.answer == own.right,
            "majority": _win([own, *others]),
            "shared_errors": is_error and any(o.answer == own.answer for o in others),
            "unparsed": own.answer is None,
        }


class AntiVoteReward(_GroupReward):
    """+`bonus` for naming a most frequent wrong answer of the group's others, and -`bonus` for
    naming the right one. An anti-vote against the sample's own answer would not count in a vote,
    so it earns nothing.
    """

    def __init__(
        self,
        extract: Extract = parsing.extract_answer,
        extract_mistake: Extract = parsing.extract_mistake,
        *,
        bonus: float = 0.5,
        group_size: int = 8,
    ) -> None:
        super().__init__(extract, group_size)
        require(NonNegative, bonus=bonus)
        self.extract_mistake, self.bonus, self.__name__ = extract_mistake, float(bonus), "anti_vote"

    def _read(self, solution: str) -> tuple[str | None, str | None]:
        return counted(self.extract(solution)), counted(self.extract_mistake(solution))

    def _reward(self, own: Ballot, others: list[Ballot]) -> float:
        if own.mistake == own.right:
            return -self.bonus
        errors = [other.answer for other in others if other.answer != own.right]
        return self.bonus * (own.mistake != own.answer and own.mistake in leaders(errors))

    def _metrics(self, own: Ballot, others: list[Ballot]) -> Mapping[str, float]:
        return {"anti_votes_cast": own.mistake not in (own.answer, None)}


def _keys(right: str, read: Sequence[str | None]) -> list[str | None]:
    """Return texts for the right answer and those read, which are equal where they are the same."""
    own = f"right {right}"
    return [own, *(each and (own if same_answer(each, right) else key_of(each)) for each in read)]


def _win(group: list[Ballot]) -> float:
    return share_of_win(group[0].right, leaders([each.answer for each in group]))
