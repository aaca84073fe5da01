"""Questions with their accepted answers, and the rows that a policy takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from centralized.language.chat import Prompt
from centralized.language.rows import (
    QUESTIONS,
    Data,
    grid_of,
    instructed,
    items_of,
    lists_in,
    questions_in,
)
from centralized.training import Policy
from centralized.training.completions import text_of
from centralized.truthrl.judges import ABSTENTION
from fedlab.data.records import text_of_cell, truths_in
from fedlab.data.tables.grids import Grid
from fedlab.errors import InputError

INSTRUCTION = f'Reply with the answer alone. If you do not know it, reply "{ABSTENTION}".'
_ANSWERS = ("answers", "answer", "aliases")


@dataclass(frozen=True)
class Question:
    text: Prompt
    answers: list[str]
    context: str = ""  # such as retrieved passages
    known: bool | None = None


def read_questions(
    data: Data, text: str | None = None, label: str | None = None, sheet: str | None = None
) -> list[Question]:
    """`text` and `label` are other names of the columns."""
    grid = grid_of(data, [text] if text else QUESTIONS, sheet)
    texts, answers = questions_in(grid, *filter(None, [text])), [label] if label else _ANSWERS
    known: Sequence[bool | None] = (
        truths_in(grid, "known") if "known" in grid.columns else [None] * len(texts)
    )
    accepted = lists_in(grid, *answers)
    for column in [name for name in _ANSWERS if name in grid.columns and not label][1:]:
        for own, cell in zip(accepted, grid.columns[column]):
            more = (text_of_cell(each).strip() for each in items_of(cell) if each is not None)
            own += [alias for alias in dict.fromkeys(more) if alias and alias not in own]
    return list(map(Question, texts, accepted, contexts_in(grid), known))


def contexts_in(grid: Grid) -> list[str]:
    """A cell is a text, a list of passages, or empty."""
    found = []
    for index, cell in enumerate(grid.columns.get("context", [""] * len(grid.rows))):
        passages = items_of(cell, numbers=False)
        if any(isinstance(each, dict | list | tuple) for each in passages):
            raise InputError(f"{grid.at(index, 'context')} should hold a text, or a list of texts.")
        found.append("\n\n".join(map(text_of_cell, passages)).strip())
    return found


def rows_of(
    policy: Policy, questions: Sequence[Question], instruction: str
) -> list[dict[str, Any]]:
    return [
        {
            "prompt": policy.prompt(instructed(each.text, instruction, before=each.context)),
            "question": text_of(each.text),
            "answers": each.answers,
        }
        | ({} if each.known is None else {"known": each.known})
        for each in questions
    ]
