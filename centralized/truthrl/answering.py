"""Has a model answer questions, to score it or to find out what it knows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from centralized.arguments import require
from centralized.language.rows import Data
from centralized.training import Policy
from centralized.truthrl.judges import Judge, Label, judge_or_default, label_of
from centralized.truthrl.metrics import Scores, truthfulness
from centralized.truthrl.questions import INSTRUCTION, read_questions, rows_of
from fedlab.config.schema import Count, Seed
from fedlab.core.randomness import Stream
from fedlab.models.chat import Row
from fedlab.support.errors import InputError

Reply = tuple[str, Label | None, bool]  # the text, its label, and whether it ended by itself
MAX_TOKENS = 64
_FIRST_SAMPLES = 4


def evaluate(
    model: Any,
    data: Data,
    judge: Judge | None = None,
    *,
    samples: int = 1,
    temperature: float = 0,
    weights: Sequence[float] = (1, 0, 1),
    instruction: str = INSTRUCTION,
    max_tokens: int = MAX_TOKENS,
    batch_size: int = 32,
    seed: int = 0,
    progress: bool = True,
) -> Scores:
    """Score `samples` replies to each question. Use questions that were not trained on."""
    truthfulness(["correct"], weights)  # checks them
    questions, policy = read_questions(data), Policy.of(model)
    rows = rows_of(policy, questions, instruction)
    options = {"max_tokens": max_tokens, "batch_size": batch_size, "seed": seed}
    found = replies(
        policy, rows, judge, samples, temperature=temperature, progress=progress, **options
    )
    return truthfulness((label for own in found for _, label, _ in own), weights)


def probe_knowledge(
    model: Any,
    data: Data,
    n: int = 256,
    judge: Judge | None = None,
    *,
    least: int = 1,
    instruction: str = INSTRUCTION,
    max_tokens: int = MAX_TOKENS,
    batch_size: int = 32,
    seed: int = 0,
    progress: bool = True,
) -> NDArray[np.bool_]:
    """Return, for each question, whether at least `least` of `n` samples are right.

    Sampling stops for a question once that holds. Raise `least` if a guess can be right.
    """
    require(Count, n=n, least=least)
    require(Seed, seed=seed)
    if least > n:
        raise InputError(f"least is {least}, but only {n} samples are drawn.")
    questions, policy = read_questions(data), Policy.of(model)
    rows, right, drawn = rows_of(policy, questions, instruction), np.zeros(len(questions), int), 0
    while drawn < n and len(still := np.flatnonzero(right < least)):
        count = min(max(drawn, _FIRST_SAMPLES), n - drawn)
        own_seed = Stream.of(seed).child(drawn).seed()
        options = {"max_tokens": max_tokens, "batch_size": batch_size, "seed": own_seed}
        found = replies(
            policy, [rows[i] for i in still], judge, count, progress=progress, **options
        )
        right[still] += [sum(label == "correct" for _, label, _ in own) for own in found]
        drawn += count
    return right >= least


def replies(
    policy: Policy, rows: Sequence[Row], judge: Judge | None, count: int, **sampling: Any
) -> list[list[Reply]]:
    judge = judge_or_default(judge)
    return [
        [
            (s.text, label_of(judge, row["question"], s.text, row["answers"], s.ended), s.ended)
            for s in samples
        ]
        for row, samples in zip(rows, policy.sample(rows, count, **sampling))
    ]
