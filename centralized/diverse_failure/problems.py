"""Problems with one right answer, and the rows that a policy takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from centralized.diverse_failure.answers import ANTI_VOTE_REQUEST, gold_answer
from centralized.training import Policy
from centralized.training.policy import Prompt
from centralized.training.rows import QUESTIONS, Data, grid_of, instructed, questions_in
from fedlab.data.records import first_column, texts_in
from fedlab.data.tables.grids import Grid
from fedlab.errors import InputError

ANSWERS = ("answer", "ground_truth", "gold", "target")


class Problem(NamedTuple):
    question: Prompt
    answer: str  # canonical


def read_problems(
    data: Data, text: str | None = None, label: str | None = None, sheet: str | None = None
) -> list[Problem]:
    """`text` and `label` are other names of the columns."""
    grid = grid_of(data, names := [text] if text else QUESTIONS, sheet)
    return list(map(Problem, questions_in(grid, *names), golds_in(grid, label)))


def golds_in(grid: Grid, label: str | None) -> list[str]:
    column = first_column(grid, [label] if label else ANSWERS)
    golds = [gold_answer(text) for text in texts_in(grid, column)]
    if "" in golds:
        raise InputError(f"{grid.at(golds.index(''), column)} should hold an answer.")
    return golds


def instruction_for(instruction: str, anti_votes: bool) -> str:
    """The request for an anti-vote is added, unless the instruction words its own."""
    is_missing = anti_votes and "common mistake" not in instruction.lower()
    return f"{instruction} {ANTI_VOTE_REQUEST}".strip() if is_missing else instruction


def rows_of(policy: Policy, problems: Sequence[Problem], instruction: str) -> list[dict[str, Any]]:
    return [
        {"prompt": policy.prompt(instructed(question, instruction)), "answer": answer}
        for question, answer in problems
    ]
