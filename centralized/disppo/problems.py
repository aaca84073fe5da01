"""The user's problems: of maths, of SQL, or for a reward of their own."""

import os
import re
import warnings
from dataclasses import dataclass
from typing import Any

from centralized.disppo.rewards import MathReward, SQLExecutionReward, expected_answer
from centralized.language.answers import boxed
from centralized.training.completions import Reward
from centralized.training.policy import Policy, Prompt, Row
from centralized.training.rows import QUESTIONS, Data, grid_of, instructed, questions_in
from fedlab.data.records import first_column, text_of_cell, texts_in
from fedlab.data.tables.grids import Grid
from fedlab.errors import InputError, listing

MATHS = r"Work it out, and put the final answer in \boxed{}."
SQL = "Answer with one SQLite query."


@dataclass(frozen=True)
class Problem:
    question: Prompt  # as the file has it
    asked: Prompt  # with the instruction, and any schema
    columns: dict[str, Any]  # that the reward reads
    solution: str = ""  # a completion that earns the reward

    def row(self, policy: Policy) -> Row:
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
    schema: bool = True,
    *,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
) -> list[Problem]:
    """`text` and `label` name the columns of the questions and of their answers."""
    names = [text] if text else QUESTIONS
    grid = grid_of(data, names, sheet)
    questions = questions_in(grid, *names)
    if isinstance(reward, SQLExecutionReward):
        instruction = SQL if instruction is None else instruction
        return _of_sql(grid, questions, reward, instruction, schema, label)
    if isinstance(reward, MathReward):
        instruction = MATHS if instruction is None else instruction
        return _of_maths(grid, questions, reward, instruction, label)
    return [
        Problem(question, instructed(question, instruction or ""), record)
        for question, record in zip(questions, _records(grid))
    ]


def rows_in(dataset: Data) -> list[Row]:
    """Each with its `prompt`. Rows in memory keep their columns' names and values."""
    is_table = isinstance(dataset, str | os.PathLike | Grid) or hasattr(dataset, "iloc")
    given: Any = dataset if is_table else list(dataset)  # type: ignore[arg-type]
    grid = grid_of(given, ["prompt"])
    prompts = questions_in(Grid(grid.path, {"prompt": grid.columns["prompt"]}, grid.rows), "prompt")
    if isinstance(prompts[0], str):  # a space at the end is a part of it
        prompts = list(texts_in(grid, "prompt"))
    records = (
        given.to_dict("records")
        if hasattr(given, "iloc")
        else _records(grid)
        if is_table
        else given
    )
    return [{**record, "prompt": prompt} for record, prompt in zip(records, prompts)]


def _records(grid: Grid) -> list[dict[str, Any]]:
    return [dict(zip(grid.columns, cells)) for cells in zip(*grid.columns.values())]


def _of_maths(
    grid: Grid, questions: list[Prompt], reward: MathReward, instruction: str, label: str | None
) -> list[Problem]:
    if not label and "sql" in grid.columns and reward.column not in grid.columns:
        raise InputError(f"{grid.path} holds SQL. Name its database with db, or data.db.")
    column, problems = first_column(grid, [label] if label else [reward.column, "solution"]), []
    for index, (question, cell) in enumerate(zip(questions, grid.columns[column])):
        if isinstance(cell, dict | list | tuple) or not (answer := expected_answer(cell)):
            raise InputError(f"{grid.at(index, column)} should hold an answer.")
        if grid.delimiter and re.fullmatch(r"-?[\d.]+,\d+", str(cell).strip()):
            is_whole = re.fullmatch(r"-?\d+", answer) and grid.delimiter == ","
            if not is_whole:
                raise InputError(
                    f"{grid.at(index, column)}: {cell!r} may have a decimal comma. Write numbers "
                    r"with a point and no separators, and a list as \boxed{1,2}."
                )
        asked = instructed(question, instruction)
        problems.append(
            Problem(question, asked, {reward.column: cell}, _worked(text_of_cell(cell)))
        )
    return problems


def _worked(solution: str) -> str:
    """With its answer in a box, and without GSM8K's marks for a calculator."""
    if "####" not in solution and boxed(solution):
        return solution
    steps, _, answer = solution.rpartition("####")
    return re.sub(r"<<[^<>]*>>", "", steps) + rf"\boxed{{{answer.strip()}}}"


def _of_sql(
    grid: Grid,
    questions: list[Prompt],
    reward: SQLExecutionReward,
    instruction: str,
    schema: bool,
    label: str | None,
) -> list[Problem]:
    # Spider's `sql` is a parse of its `query`.
    is_parsed = isinstance(grid.columns.get("sql", [""])[0], dict)
    usual = ["query"] if is_parsed else [reward.column, "query"]
    column = first_column(grid, [label] if label else usual)
    names: Any = texts_in(grid, "db_id") if reward.is_folder else [None] * len(questions)
    problems, empty = [], []
    for index, (question, query, name) in enumerate(zip(questions, texts_in(grid, column), names)):
        try:
            expected = reward.expected(query, name)
        except InputError as error:
            raise InputError(f"{grid.at(index, column)}: {error}") from None
        if not expected:
            empty.append(grid.rows[index])
            continue
        tables = f"The tables are:\n{reward.database(name).schema}\n" if schema else ""
        asked = instructed(question, (tables + instruction).strip())
        columns = {reward.column: query} | ({"db_id": name} if name else {})
        problems.append(Problem(question, asked, columns, query))
    if not problems:
        raise InputError(f"No query of {grid.path} gives any rows. Is this its database?")
    if empty:
        warnings.warn(
            f"{len(empty):,} of the queries in {grid.path.name} give no rows, as many wrong ones "
            f"would, and are left out: rows {listing(empty)}.",
            stacklevel=4,
        )
    return problems
