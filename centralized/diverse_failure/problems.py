"""Problems with one right answer, and the rows that a policy takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from centralized.diverse_failure.answers import ANTI_VOTE_REQUEST, gold_answer
from centralized.language.chat import Prompt
from centralized.language.golds import golds_in
from centralized.language.rows import ANSWERS, QUESTIONS, Data, grid_of, instructed, questions_in
from centralized.training import Policy
from fedlab.data.records import first_column
from fedlab.data.tables.grids import Grid


class Problem(NamedTuple):
    question: Prompt
    answer: str  # canonical


def read_problems(
    data: Data, text: str | None = None, label: str | None = None, sheet: str | None = None
) -> list[Problem]:
    """`text` and `label` are other names of the columns."""
    grid = grid_of(data, names := [text] if text else QUESTIONS, sheet)
    return list(map(Problem, questions_in(grid, *names, label=label), answers_in(grid, label)))


def answers_in(grid: Grid, label: str | None) -> list[str]:
    return golds_in(grid, first_column(grid, [label] if label else ANSWERS), gold_answer)


def instruction_for(instruction: str, anti_votes: bool) -> str:
    """The request for an anti-vote is added, unless the instruction words its own."""
    is_missing = anti_votes and "common mistake" not in instruction.lower()
    return f"{instruction} {ANTI_VOTE_REQUEST}".strip() if is_missing else instruction


def rows_of(policy: Policy, problems: Sequence[Problem], instruction: str) -> list[dict[str, Any]]:
    return [
        {"prompt": policy.prompt(instructed(question, instruction)), "answer": answer}
        for question, answer in problems
    ]
