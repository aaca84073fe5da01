"""Votes among samples. No tie is broken by the right answer."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

from centralized.arguments import require
from centralized.diverse_failure.answers import counted
from centralized.language.equality import unified
from fedlab.config.schema import NonNegative
from fedlab.support.errors import InputError

Answer = TypeVar("Answer", bound=Hashable)


def majority_vote(answers: Iterable[Any]) -> str | None:
    """Return the most frequent answer in its canonical spelling. The first one wins a tie."""
    return next(iter(leaders(unified(counted_all(answers)))), None)


def anti_vote(
    answers: Iterable[Any], anti_answers: Iterable[Any], anti_weight: float = 0.5
) -> str | None:
    """Return the answer with the highest score, which is votes - `anti_weight` * anti-votes.

    A sample's anti-vote against its own answer does not count.
    """
    require(NonNegative, anti_weight=anti_weight)
    votes, against = counted_all(answers), counted_all(anti_answers)
    if len(votes) != len(against):
        raise InputError(
            f"There are {len(votes)} answers and {len(against)} anti-votes. Give None where a "
            "sample has none."
        )
    return next(iter(leaders(*unified_ballots(votes, against), anti_weight)), None)


def unified_ballots(
    answers: Sequence[str | None], against: Sequence[str | None], right: str | None = None
) -> tuple[list[str | None], list[str | None]]:
    """Give equal forms of an answer, such as 1 + x and x + 1, one spelling in both lists."""
    both = unified([*answers, *against], right)
    return both[: len(answers)], both[len(answers) :]


def leaders(
    answers: Sequence[Answer | None], against: Sequence[Answer | None] = (), anti_weight: float = 0
) -> list[Answer]:
    """Return the answers that share the top score, in order of first appearance."""
    votes = Counter(answer for answer in answers if answer is not None)
    anti = Counter(other for own, other in zip(answers, against) if other != own)
    scores = {
        answer: round(count - anti_weight * anti[answer], 9) for answer, count in votes.items()
    }
    top = max(scores.values(), default=0)
    return [answer for answer, score in scores.items() if score == top]


def share_of_win(right: Answer, top: Sequence[Answer]) -> float:
    """Return the chance that a fair draw among the leaders `top` is right."""
    return 1 / len(top) if right in top else 0


def counted_all(answers: Iterable[Any]) -> list[str | None]:
    if isinstance(answers, str):
        raise InputError("The answers should be a list, with one for each sample.")
    return [counted(answer) for answer in answers]
