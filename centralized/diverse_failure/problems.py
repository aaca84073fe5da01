"""Problems with one right answer, and the rows that a policy takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from centralized.diverse_failure.answers import ANTI_VOTE_REQUEST, gold_answer
from centralized.language.answers import canonical
from centralized.language.golds import golds_in
from centralized.language.rows import (
    ANSWERS,
    Data,
    instructed,
    read_prompts,
)
from centralized.training import Policy
from fedlab.models.chat import Prompt
from fedlab.readers.records import first_column
from fedlab.readers.tables.grids import Grid


class Problem(NamedTuple):
    question: Prompt
    answer: str  # canonical


def read_problems(
    data: Data,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> list[Problem]:
    """Read the problems. `text` and `label` name the columns of the questions and answers."""
    grid, questions = read_prompts(data, text, label, sheet, encoding)
    return list(map(Problem, questions, answers_in(grid, label)))


def answers_in(grid: Grid, label: str | None) -> list[str]:
    return golds_in(grid, first_column(grid, [label] if label else ANSWERS), gold_answer)


def instruction_for(instruction: str, anti_votes: bool) -> str:
    """Add the request for an anti-vote, unless the instruction already asks for one."""
    is_missing = anti_votes and "common mistake" not in instruction.lower()
    return f"{instruction} {ANTI_VOTE_REQUEST}".strip() if is_missing else instruction


def rows_of(policy: Policy, problems: Sequence[Problem], instruction: str) -> list[dict[str, Any]]:
    return [
        {
            "prompt": policy.prompt(instructed(question, instruction)),
            "answer": canonical(answer).in_full,
        }
        for question, answer in problems
    ]
