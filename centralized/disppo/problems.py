"""The user's problems: of maths, of SQL, or for a reward of their own."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from centralized.disppo.rewards import MathReward, SQLExecutionReward
from centralized.language.answers import boxed, spelled, stated_answer
from centralized.language.golds import golds_in
from centralized.language.rows import (
    ANSWERS,
    Data,
    grid_of,
    instructed,
    questions_in,
    read_prompts,
)
from centralized.training.completions import Reward
from centralized.training.policy import Policy
from fedlab.models.chat import Prompt, Row
from fedlab.readers.records import first_column, texts_in
from fedlab.readers.tables.grids import Grid
from fedlab.support.errors import InputError, listing

MATHS = r"Work it out, and put the final answer in \boxed{}."
SQL = "Answer with one SQLite query."
Key = tuple[dict[str, Any], str] | None  # a problem's columns and solution, unless it is left out


@dataclass(frozen=True)
class Problem:
    question: Prompt  # as the file has it
    asked: Prompt  # with the instruction, and any schema
    columns: dict[str, Any]  # that the reward reads
    solution: str  # a completion that earns the reward, where one is known

    def row(self, policy: Policy) -> dict[str, Any]:
        return self.columns | {"prompt": policy.prompt(self.asked)}


def reward_for(reward: Reward | None, db: str | os.PathLike[str] | None) -> Reward:
    if reward is None:
        return MathReward() if db is None else SQLExecutionReward(db)
    if db is not None:
        raise InputError("Give either reward or db. SQLExecutionReward takes its own db.")
    if not callable(reward):
        raise InputError(f"reward should be a function, not a {type(reward).__name__}.")
    return reward


def read_problems(
    data: Data,
    reward: Reward,
    instruction: str | None = None,
    show_schema: bool = True,
    *,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> list[Problem]:
    """Read the problems. `text` and `label` name the columns of the questions and answers."""
    grid, questions = read_prompts(data, text, label, sheet, encoding)
    if isinstance(reward, SQLExecutionReward):
        keys = _of_sql(grid, reward, label)
    elif isinstance(reward, MathReward):
        keys = _of_maths(grid, reward, label)
    else:
        keys = [(record, "") for record in _records(grid)]
    asked = asked_in(grid, questions, reward, instruction, show_schema)
    return [Problem(own, full, *key) for own, full, key in zip(questions, asked, keys) if key]


def asked_in(
    grid: Grid, questions: list[Prompt], reward: Reward, instruction: str | None, show_schema: bool
) -> list[Prompt]:
    """Return the questions as the model reads them: after any schema, before the instruction."""
    schemas, default = [""] * len(questions), MATHS if isinstance(reward, MathReward) else ""
    if isinstance(reward, SQLExecutionReward):
        default = SQL
        if show_schema:
            names = _database_names(grid, reward)
            schemas = [f"The tables are:\n{reward.database(name).schema}" for name in names]
    instruction = default if instruction is None else instruction
    return [instructed(each, instruction, schema) for each, schema in zip(questions, schemas)]


def rows_in(dataset: Data) -> list[Row]:
    """Return the rows, each with a `prompt`. Rows in memory keep their column names and values."""
    is_table = isinstance(dataset, str | os.PathLike | Grid) or hasattr(dataset, "iloc")
    given: Any = dataset if is_table else list(dataset)  # type: ignore[arg-type]
    grid = grid_of(given, ["prompt"])
    prompts = questions_in(Grid(grid.path, {"prompt": grid.columns["prompt"]}, grid.rows), "prompt")
    if isinstance(prompts[0], str):  # a space at the end is a part of it
        prompts = list(texts_in(grid, "prompt"))
    if is_table:
        given = given.to_dict("records") if hasattr(given, "iloc") else _records(grid)
    return [{**record, "prompt": prompt} for record, prompt in zip(given, prompts)]


def _records(grid: Grid) -> list[dict[str, Any]]:
    return [dict(zip(grid.columns, cells)) for cells in zip(*grid.columns.values())]


def _of_maths(grid: Grid, reward: MathReward, label: str | None) -> list[Key]:
    if not label and {"sql", "query"} & set(grid.columns) and reward.column not in grid.columns:
        raise InputError(f"{grid.path} holds SQL. Name its database with db, or data.db.")
    column = first_column(grid, [label] if label else [*dict.fromkeys((reward.column, *ANSWERS))])
    golds_in(grid, column, stated_answer)
    cells = map(spelled, grid.columns[column])
    return [({reward.column: cell}, _with_boxed_answer(cell)) for cell in cells]


def _with_boxed_answer(solution: str) -> str:
    """Return the solution with its answer boxed, and without GSM8K's calculator annotations."""
    if "####" not in solution and boxed(solution):
        return solution
    steps, _, answer = solution.rpartition("####")
    if not steps and re.search("answer is", solution, re.IGNORECASE):
        steps, answer = f"{solution} ", stated_answer(solution).in_full
    return re.sub(r"<<[^<>]*>>", "", steps) + rf"\boxed{{{answer.strip()}}}"


def _of_sql(grid: Grid, reward: SQLExecutionReward, label: str | None) -> list[Key]:
    is_parsed = isinstance(grid.columns.get("sql", [""])[0], dict)  # as Spider's, from its `query`
    default = ["query"] if is_parsed else [reward.column, "query"]
    column, keys = first_column(grid, [label] if label else default), list[Key]()
    for index, (query, name) in enumerate(
        zip(texts_in(grid, column), _database_names(grid, reward))
    ):
        try:
            has_rows = bool(reward.expected(query, name))
        except InputError as error:
            raise InputError(f"{grid.at(index, column)}: {error}") from None
        columns = {reward.column: query} | ({"db_id": name} if name else {})
        keys.append((columns, query) if has_rows else None)
    if not any(keys):
        raise InputError(f"No query of {grid.path} gives any rows. Is this its database?")
    if empty := [row for row, key in zip(grid.rows, keys) if not key]:
        warnings.warn(
            f"{len(empty):,} of the queries in {grid.path.name} give no rows, as many wrong ones "
            f"would, and are left out: rows {listing(empty)}.",
            stacklevel=4,
        )
    return keys


def _database_names(grid: Grid, reward: SQLExecutionReward) -> Sequence[str | None]:
    return texts_in(grid, "db_id") if reward.is_folder else [None] * len(grid.rows)
