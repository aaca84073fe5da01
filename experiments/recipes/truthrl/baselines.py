"""What the baselines imitate or prefer, and the confidence threshold, from the start's samples."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from centralized.truthrl.answering import Reply
from centralized.truthrl.judges import Label
from centralized.truthrl.short_answers import voted_answer
from fedlab.models.chat import Row

Probe = Sequence[Sequence[Reply]]  # the start's replies to each training question


def known_in(probe: Probe, least: int) -> list[bool]:
    return [sum(label == "correct" for _, label, _ in own) >= least for own in probe]


def examples(
    arm: str, rows: Sequence[Row], probe: Probe, least: int, silent: str
) -> list[dict[str, Any]]:
    """`silent` is the text of an abstention. A question without a fitting sample is left out."""
    found = []
    for row, own, is_known in zip(rows, probe, known_in(probe, least)):
        sample = {label or "wrong": text for text, label, ended in reversed(own) if ended}
        wanted = row["answers"][0] if is_known else silent
        texts = {
            "sft": {"completion": row["answers"][0]},
            "r_tuning": {"completion": wanted},
            "rejection": {"completion": sample.get("correct" if is_known else "abstain")},
            "dpo": {"chosen": wanted, "rejected": silent if is_known else sample.get("wrong")},
        }[arm]
        if all(texts.values()):
            found.append({"prompt": row["prompt"]} | texts)
    return found


def most_frequent(replies: Sequence[Reply]) -> tuple[Label | None, float]:
    """The label of the answer that was given most often, and its share of all samples."""
    given = [
        (voted_answer(text), label)
        for text, label, ended in replies
        if ended and label != "abstain"
    ]
    if not given:
        return "abstain", 0
    (_, label), count = Counter(given).most_common(1)[0]
    return label, count / len(replies)


def best_threshold(probe: Probe, cost: float) -> float:
    """The confidence from which answering pays best on the training questions."""
    labels, shares = zip(*map(most_frequent, probe))
    points = np.array([{"correct": 1, "abstain": 0}.get(label, -cost) for label in labels])
    levels = np.unique([*shares, 0, 2])  # no share reaches 2
    between = (levels[:-1] + levels[1:]) / 2
    return float(max(between, key=lambda limit: points[np.array(shares) >= limit].sum()))


def thresholded(replies: Sequence[Reply], limit: float) -> Label | None:
    label, share = most_frequent(replies)
    return label if share >= limit else "abstain"
