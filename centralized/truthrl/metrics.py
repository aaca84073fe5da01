"""The four figures, which mislead apart: a model that always abstains never hallucinates."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from centralized.arguments import require
from centralized.truthrl.judges import LABELS, Label
from fedlab.support.errors import InputError

FIGURES = ("truthfulness", "accuracy", "abstention", "hallucination")


@dataclass(frozen=True)
class Scores:
    truthfulness: float
    accuracy: float
    abstention: float
    hallucination: float
    judged: int
    unjudged: int  # on which the judge gave no verdict, and which count as wrong


def truthfulness(labels: Iterable[Label | None], weights: Sequence[float] = (1, 0, 1)) -> Scores:
    """Truthfulness is w1 accuracy + w2 abstention - w3 hallucination. None counts as wrong."""
    if len(weights) != len(LABELS):
        raise InputError("weights should be those of accuracy, abstention and hallucination.")
    require(float, **{f"weights[{place}]": weight for place, weight in enumerate(weights)})
    counts = Counter(labels)
    if unknown := set(counts) - {*LABELS, None}:
        raise InputError(f"A label is correct, abstain, wrong or None, not {unknown.pop()!r}.")
    if not (total := counts.total()):
        raise InputError("No reply has a label, so there is nothing to score.")
    counts["wrong"] += counts[None]
    right, silent, wrong = (counts[label] / total for label in LABELS)
    score = weights[0] * right + weights[1] * silent - weights[2] * wrong
    return Scores(score, right, silent, wrong, total - counts[None], counts[None])
