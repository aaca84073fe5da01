"""The user's problems, perhaps with their answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from centralized.language.answers import stated_answer
from centralized.language.golds import golds_in
from centralized.language.rows import ANSWERS, read_prompts
from centralized.training.completions import text_of
from experiments.recipes.bg_mcts.simulator import Simulator
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Count, Encoding, NonNegative, Section
from fedlab.jobs.recipes.notes import noting_warnings
from fedlab.readers.records import first_column


class DataKeys(Section):
    path: OwnFile = None
    problems: Count = 20
    text: str | None = None
    label: str | None = None
    sheet: str | None = None
    encoding: Encoding = None
    runs: Count = 300
    noise: NonNegative = Simulator.noise


@dataclass(frozen=True)
class Problem:
    row: int
    question: str
    answer: str | None


def read_problems(keys: DataKeys, rng: np.random.Generator, notes: list[str]) -> list[Problem]:
    with noting_warnings(notes):
        grid, prompts = read_prompts(
            str(keys.path), keys.text, keys.label, keys.sheet, keys.encoding
        )
        questions = [text_of(each) for each in prompts]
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
