"""How often one sample, a vote and any sample are right, and how often errors agree."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from centralized.arguments import require
from centralized.diverse_failure.answers import gold_answer
from centralized.diverse_failure.chances import subset_accuracy
from centralized.diverse_failure.voting import counted_all, leaders, share_of_win, unified_ballots
from centralized.language.equality import unified
from centralized.language.passing import pass_at_k
from fedlab.config.schema import Count, NonNegative
from fedlab.support.errors import InputError

Answers = Sequence[str | None]
_SUBSETS = 256


@dataclass(frozen=True)
class Scores:
    k: int
    pass_at_1: float
    majority: float
    pass_at_k: float
    collision: float  # of two wrong answers to one question; NaN if there are never two
    unparsed: float  # these count as wrong, cast no vote and are left out of `collision`
    anti_vote: float | None = None


def score_answers(
    samples: Sequence[Sequence[Any]],
    answers: Sequence[Any],
    k: int | None = None,
    *,
    anti_answers: Sequence[Sequence[Any]] | None = None,
    anti_weight: float = 0.5,
) -> Scores:
    """Score `samples`, the answers drawn for each question, against the right `answers`.

    Votes are averaged over the subsets of k samples; by default k is the fewest that any has.
    """
    require(NonNegative, anti_weight=anti_weight)
    drawn, golds = [counted_all(own) for own in samples], [gold_answer(a) for a in answers]
    if not drawn or len(drawn) != len(golds) or not all(drawn):
        raise InputError("Each question needs some samples, and one right answer.")
    require(Count, k=(k := min(map(len, drawn)) if k is None else k))
    if k > (fewest := min(map(len, drawn))):
        raise InputError(f"k is {k}, but a question has only {fewest} samples.")
    anti = None
    if anti_answers is not None:
        against = [counted_all(own) for own in anti_answers]
        if list(map(len, against)) != list(map(len, drawn)):
            raise InputError("anti_answers needs an entry for each sample, or None in its place.")
        wins = [
            anti_vote_accuracy(*unified_ballots(own, others, gold), gold, k, anti_weight)
            for own, others, gold in zip(drawn, against, golds)
        ]
        anti = float(np.mean(wins))
    rows = [ratio_terms(unified(own, gold), gold, k) for own, gold in zip(drawn, golds)]
    sums = {name: np.sum([row[name] for row in rows], 0).tolist() for name in rows[0]}
    ratios = {name: top / bottom if bottom else math.nan for name, (top, bottom) in sums.items()}
    return Scores(k, **ratios, anti_vote=anti)


def ratio_terms(answers: Answers, right: str, k: int) -> dict[str, tuple[float, float]]:
    """Return one question's numerator and denominator for each metric."""
    wrong = Counter(answer for answer in answers if answer not in (right, None))
    hits, n = answers.count(right), len(answers)
    return {
        "pass_at_1": (hits / n, 1),
        "majority": (subset_accuracy(answers, right, k), 1),
        "pass_at_k": (pass_at_k(n, hits, k), 1),
        "collision": (sum(math.comb(c, 2) for c in wrong.values()), math.comb(wrong.total(), 2)),
        "unparsed": (answers.count(None) / n, 1),
    }


def anti_vote_accuracy(
    answers: Answers, against: Answers, right: str, k: int, anti_weight: float
) -> float:
    """Return the plain vote's exact accuracy, plus anti-votes' mean effect on subsets of k."""
    subsets: Any = combinations(range(n := len(answers)), k)
    if math.comb(n, k) > _SUBSETS:
        subsets = np.random.default_rng(0).random((_SUBSETS, n)).argsort(1)[:, :k].tolist()
    changes = []
    for subset in subsets:
        own, others = [answers[i] for i in subset], [against[i] for i in subset]
        changes.append(
            share_of_win(right, leaders(own, others, anti_weight))
            - share_of_win(right, leaders(own))
        )
    return subset_accuracy(answers, right, k) + float(np.mean(changes))
