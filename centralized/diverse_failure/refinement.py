"""Iterative refinement: the model answers again, until two attempts in a row agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from centralized.arguments import require
from centralized.diverse_failure.answers import Extract, counted, extract_answer, require_extract
from centralized.language.equality import same_answer
from centralized.language.rows import instructed
from fedlab.config.schema import Whole
from fedlab.models.chat import Prompt

FEEDBACK = "That attempt may be wrong. Check it, and solve the problem again."


@dataclass(frozen=True)
class Refined:
    answer: str | None  # of the last attempt that has one
    attempts: list[str]


def refine(
    generate: Callable[[Prompt], str],
    prompt: Prompt,
    rounds: int = 2,
    *,
    extract: Extract = extract_answer,
    feedback: str | None = FEEDBACK,
) -> Refined:
    """At most `rounds` attempts follow the first. Each sees the one before it and `feedback`, or
    with None only the prompt.
    """
    return refine_all(
        lambda asked: list(map(generate, asked)), [prompt], rounds, extract, feedback
    )[0]


def refine_all(
    generate: Callable[[list[Prompt]], list[str]],
    prompts: Sequence[Prompt],
    rounds: int,
    extract: Extract,
    feedback: str | None,
) -> list[Refined]:
    """`generate` is called once in a round, with the prompts that are still open."""
    require(Whole, rounds=rounds)
    require_extract(extract)
    attempts = [[text] for text in generate(list(prompts))]
    answers = [[counted(extract(own[0]))] for own in attempts]
    for _ in range(rounds):
        still = [n for n, own in enumerate(answers) if not _is_settled(own)]
        asked = [asked_again(prompts[n], attempts[n][-1], feedback) for n in still]
        for n, text in zip(still, generate(asked) if asked else ()):
            attempts[n].append(text)
            answers[n].append(counted(extract(text)))
    last = (next(filter(None, reversed(own)), None) for own in answers)
    return list(map(Refined, last, attempts))


def asked_again(prompt: Prompt, attempt: str, feedback: str | None) -> Prompt:
    if feedback is None:
        return prompt
    return instructed(prompt, f"An earlier attempt:\n{attempt}\n\n{feedback}")


def _is_settled(answers: list[str | None]) -> bool:
    return len(answers) > 1 and answers[-2] is not None and same_answer(answers[-1], answers[-2])
