"""The user's problems, perhaps with their answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from centralized.language.answers import stated_answer
from centralized.language.golds import golds_in
from centralized.language.rows import ANSWERS, QUESTIONS, grid_of, questions_in
from centralized.training.completions import text_of
from fedlab.config.schema import Count, NonNegative, Section
from fedlab.data.records import first_column
from fedlab.recipes.config import OwnFile
from fedlab.recipes.notes import noting_warnings


class DataKeys(Section):
    path: OwnFile = None
    problems: Count = 20
    text: str | None = None
    label: str | None = None
    sheet: str | None = None
    runs: Count = 300
    noise: NonNegative = 0.15


@dataclass(frozen=True)
class Problem:
    row: int
    question: str
    answer: str | None


def read_problems(keys: DataKeys, rng: np.random.Generator, notes: list[str]) -> list[Problem]:
    names = [keys.text] if keys.text else QUESTIONS
    with noting_warnings(notes):
        grid = grid_of(Path(str(keys.path)), names, keys.sheet)
        questions = [text_of(each) for each in questions_in(grid, *names, label=keys.label)]
        answers: Sequence[str | None] = [None] * len(questions)
        if keys.label or grid.columns.keys() & set(ANSWERS):
            column = first_column(grid, [keys.label] if keys.label else ANSWERS)
            answers = golds_in(grid, column, stated_answer)
        else:
            notes.append("There is no column answer, so no accuracy. data.label names another.")
    if len(questions) > keys.problems:
        notes.append(
            f"{keys.problems} of {len(questions):,} problems are drawn: see data.problems."
        )
    drawn = sorted(rng.permutation(len(questions))[: keys.problems])
    return [Problem(grid.rows[index], questions[index], answers[index]) for index in drawn]
