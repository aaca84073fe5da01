"""The user's problems, perhaps with their answers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from centralized.language.answers import stated_answer
from fedlab.config.schema import Count, NonNegative, Section
from fedlab.data.records import read_records, texts_in
from fedlab.errors import InputError
from fedlab.recipes.config import OwnFile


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
    names = [keys.text] if keys.text else ["question", "problem"]
    grid = read_records(Path(str(keys.path)), names, keys.sheet)
    notes += grid.notes
    questions = texts_in(grid, *names)
    answers: list[str | None] = [None] * len(questions)
    if keys.label or "answer" in grid.columns:
        answers = [*map(stated_answer, texts_in(grid, keys.label or "answer"))]
    else:
        notes.append("There is no column answer, so no accuracy. data.label names another.")
    if "" in answers:
        raise InputError(f"{grid.path}, row {grid.rows[answers.index('')]}: the answer is empty.")
    if len(questions) > keys.problems:
        notes.append(
            f"{keys.problems} of {len(questions):,} problems are drawn: see data.problems."
        )
    drawn = sorted(rng.permutation(len(questions))[: keys.problems])
    return [Problem(grid.rows[index], questions[index], answers[index]) for index in drawn]
