"""A file of samples that were drawn elsewhere, in the shapes in which people keep them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from centralized.diverse_failure.answers import bare_answer, extract_answer, extract_mistake
from centralized.diverse_failure.problems import answers_in
from centralized.diverse_failure.voting import unified_ballots
from centralized.language.equality import same_answer
from centralized.language.rows import (
    ANSWERS,
    QUESTIONS,
    identity_in_context,
    items_of,
    read_prompts,
)
from centralized.training.completions import text_of
from fedlab.readers.records import first_column, text_of_cell
from fedlab.readers.tables.grids import Grid, plain
from fedlab.support.errors import InputError, listing

_TEXTS = ("solution", "completion", "response", "sample", "output", "generation", "text")
_NUMBERED = re.compile(rf"(?:{'|'.join(_TEXTS)})(?:s|[ _-]?\d+)?")
_LONGEST_ANSWER = 40  # characters


@dataclass
class Sampled:
    question: str
    gold: str | None
    answers: list[str | None] = field(default_factory=list)
    against: list[str | None] = field(default_factory=list)


def read_samples(path: Path, keys: Any) -> tuple[list[Sampled], list[str]]:
    """Return the questions and the columns of samples. Rows with the same question are joined."""
    grid, questions = read_prompts(path, keys.text, keys.label, keys.sheet, keys.encoding)
    named = [first_column(grid, [name]) for name in (keys.text, keys.label) if name]
    columns = [first_column(grid, [name]) for name in keys.columns] or _sample_columns(grid, named)
    if both := [name for name in columns if name in named]:
        raise InputError(f"{both[0]} is in data.columns, and is data.text or data.label too.")
    label = keys.label or next((n for n in ANSWERS if n in set(grid.columns) - set(columns)), None)
    golds: Sequence[str | None] = answers_in(grid, label) if label else [None] * len(questions)
    rows = [
        [text for name in columns for text in _texts(grid, index, name)]
        for index in range(len(questions))
    ]
    are_answers = np.mean([_is_bare(text) for texts in rows for text in texts]) > 0.5

    def answer_of(text: str) -> str | None:
        """Among solutions, a few words without a number are a refusal, and no answer."""
        is_answer = _is_bare(text) and (are_answers or len(text.split()) == 1)
        return bare_answer(text) if is_answer else extract_answer(text)

    found: dict[str, Sampled] = {}
    for index, (question, gold, texts) in enumerate(zip(questions, golds, rows)):
        own = found.setdefault(identity_in_context(question), Sampled(text_of(question), gold))
        if own.gold and not same_answer(gold, own.gold):
            raise InputError(f"{grid.at(index, label or '')} differs from an earlier row's answer.")
        own.answers += map(answer_of, texts)
        own.against += map(extract_mistake, texts)
    for own in found.values():
        own.answers, own.against = unified_ballots(own.answers, own.against, own.gold)
    if all(len(own.answers) < 2 for own in found.values()):
        raise InputError(f"{path} has one sample of each question, and a vote needs several.")
    return list(found.values()), columns


def _sample_columns(grid: Grid, taken: list[str]) -> list[str]:
    def holds_samples(name: str) -> bool:
        cell = grid.columns[name][0]
        is_record = isinstance(cell, dict) and any(plain(key) in _TEXTS for key in cell)
        is_free = name not in (*QUESTIONS, *ANSWERS, *taken)
        return is_free and (is_record or bool(_NUMBERED.fullmatch(name)))

    columns = list(filter(holds_samples, grid.columns))
    if not columns and "solution" in grid.columns.keys() - taken:  # else it is the data set's own
        columns = ["solution"]
    kinds = {re.sub(r"s$|[ _-]?\d+$", "", name) for name in columns if _NUMBERED.fullmatch(name)}
    if not columns or len(kinds) > 1:
        raise InputError(
            f"Name the columns of {grid.path} that hold samples, with data.columns=[first,second]. "
            f"It has {listing(grid.columns, 20)}."
        )
    return columns


def _texts(grid: Grid, index: int, column: str) -> list[str]:
    """Return a cell's samples. An empty cell is one sample without an answer."""
    texts, cell = [], grid.columns[column][index]
    for item in items_of(cell, numbers=column.endswith("s")) or [""]:  # or [0, 1] is an interval
        if isinstance(item, dict):
            fields = {plain(key): value for key, value in item.items()}
            item = next((fields[name] for name in (*_TEXTS, "content") if name in fields), item)
        if isinstance(item, dict | list | tuple):
            raise InputError(f"{grid.at(index, column)} should hold a sample, or a list of them.")
        texts.append("" if item is None else text_of_cell(item))
    return texts


def _is_bare(text: str) -> bool:
    return len(text) <= _LONGEST_ANSWER and "\n" not in text.strip() and not extract_mistake(text)
