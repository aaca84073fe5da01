"""Questions with their accepted answers, and the rows that a policy takes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from centralized.language.rows import (
    Data,
    identity_in_context,
    instructed,
    items_of,
    lists_in,
    read_prompts,
)
from centralized.training import Policy
from centralized.training.completions import text_of
from centralized.truthrl.judges import ABSTENTION
from fedlab.models.chat import Prompt
from fedlab.readers.records import text_of_cell, truths_in
from fedlab.readers.tables.grids import Grid
from fedlab.support.errors import InputError

INSTRUCTION = f'Reply with the answer alone. If you do not know it, reply "{ABSTENTION}".'
_ANSWERS = ("answers", "answer", "aliases")


@dataclass(frozen=True)
class Question:
    text: Prompt
    answers: list[str]
    context: str = ""  # such as retrieved passages
    known: bool | None = None


def read_questions(
    data: Data,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    identify: Callable[[Prompt], str] = identity_in_context,
) -> list[Question]:
    """Read the questions. `text` and `label` name the columns of the questions and answers.

    Rows share their answers if they have one context, and `identify` finds their questions equal.
    """
    grid, texts = read_prompts(data, text, label, sheet, encoding)
    known: Sequence[bool | None] = (
        truths_in(grid, "known") if "known" in grid.columns else [None] * len(texts)
    )
    contexts, aliases = contexts_in(grid), defaultdict[str, list[str]](list)
    asked = [str((identify(own), context)) for own, context in zip(texts, contexts)]
    for key, own in zip(asked, _answers_in(grid, label)):  # a file may have a row for each alias
        aliases[key] += [alias for alias in dict.fromkeys(own) if alias not in aliases[key]]
    return list(map(Question, texts, (list(aliases[key]) for key in asked), contexts, known))


def _answers_in(grid: Grid, label: str | None) -> list[list[str]]:
    names = [name for name in _ANSWERS if name in grid.columns]
    if label or len(names) < 2:
        return lists_in(grid, *([label] if label else _ANSWERS))
    joined = [
        [each for cell in cells for each in items_of(cell) if each not in (None, "")]
        for cells in zip(*(grid.columns[name] for name in names))
    ]
    return lists_in(replace(grid, columns={names[0]: joined}), names[0])


def contexts_in(grid: Grid) -> list[str]:
    """Return each row's context. A cell is a text, a list of passages, or empty."""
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
