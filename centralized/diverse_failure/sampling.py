"""From a question to samples, and from them to a vote or to scores."""

from collections.abc import Sequence
from typing import Any

from centralized.arguments import require
from centralized.diverse_failure.answers import (
    INSTRUCTION,
    Extract,
    counted,
    extract_answer,
    extract_mistake,
    require_extract,
)
from centralized.diverse_failure.metrics import Scores, score_answers
from centralized.diverse_failure.problems import Problem, instruction_for, read_problems, rows_of
from centralized.diverse_failure.voting import anti_vote
from centralized.language.rows import Data
from centralized.training import Policy, Sample
from fedlab.config.schema import Count, NonNegative
from fedlab.models.chat import Prompt
from fedlab.support.errors import InputError

Ballots = tuple[list[str | None], list[str | None]]  # the samples' answers, and their anti-votes


def solve(
    model: Any,
    question: Prompt,
    k: int = 9,
    *,
    anti_votes: bool = False,
    anti_weight: float = 0.5,
    extract: Extract = extract_answer,
    instruction: str = INSTRUCTION,
    max_tokens: int = 256,
    temperature: float = 1,
    seed: int = 0,
) -> str | None:
    """The answer that a vote of `k` samples gives, or None if none has an answer."""
    require(Count, k=k)
    require(NonNegative, anti_weight=anti_weight)
    require_extract(extract)
    policy = Policy.of(model)
    rows = rows_of(policy, [Problem(question, "")], instruction_for(instruction, anti_votes))
    (samples,) = policy.sample(rows, k, max_tokens=max_tokens, temperature=temperature, seed=seed)
    return anti_vote(*ballots_of(samples, extract), anti_weight * anti_votes)


def evaluate(
    model: Any,
    data: Data,
    k: int = 9,
    *,
    samples: int | None = None,
    anti_votes: bool = False,
    anti_weight: float = 0.5,
    extract: Extract = extract_answer,
    instruction: str = INSTRUCTION,
    max_tokens: int = 256,
    temperature: float = 1,
    batch_size: int = 32,
    seed: int = 0,
    progress: bool = True,
) -> Scores:
    """More `samples` of each question than `k` make the figures less noisy."""
    require(Count, k=k, samples=(samples := k if samples is None else samples))
    require(NonNegative, anti_weight=anti_weight)
    require_extract(extract)
    if samples < k:
        raise InputError(f"samples should be at least k, {k}.")
    problems, policy = read_problems(data), Policy.of(model)
    drawn = policy.sample(
        rows_of(policy, problems, instruction_for(instruction, anti_votes)),
        samples,
        max_tokens=max_tokens,
        temperature=temperature,
        batch_size=batch_size,
        seed=seed,
        progress=progress,
    )
    answers, against = zip(*(ballots_of(own, extract) for own in drawn))
    golds = [problem.answer for problem in problems]
    return score_answers(
        answers, golds, k, anti_answers=against if anti_votes else None, anti_weight=anti_weight
    )


def ballots_of(samples: Sequence[Sample], extract: Extract = extract_answer) -> Ballots:
    texts = [sample.text if sample.ended else None for sample in samples]
    read = {t: (counted(extract(t)), extract_mistake(t)) for t in set(texts) if t is not None}
    pairs = [(None, None) if text is None else read[text] for text in texts]
    return [answer for answer, _ in pairs], [mistake for _, mistake in pairs]
