"""Rewards of 1 or 0, in the form that TRL calls. An answer that was cut off counts only if what
it states is closed: a box, or a block of code.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from centralized.arguments import require
from centralized.disppo.database import Database, Limits, QueryError, Rows
from centralized.disppo.sql import fenced_query, is_ordered, same_rows
from centralized.disppo.ties import Ties, differ_in_ties, ties_of
from centralized.language.answers import boxed, final_answer, stated_answer, without_thinking
from centralized.language.equality import same_answer
from centralized.training.completions import text_of
from fedlab.config.schema import Count, Positive
from fedlab.models.chat import Row
from fedlab.readers.files import visible_files
from fedlab.support.errors import InputError, listing, suggest

_DATABASES = (".sqlite", ".sqlite3", ".db")


class MathReward:
    """Whether what is boxed, or else the last number, equals the answer in `column`. That may be
    a worked solution, with the answer after #### or in a box.
    """

    def __init__(self, column: str = "answer") -> None:
        self.column = column

    def __call__(
        self, prompts: Any, completions: Sequence[Any], **columns: Any
    ) -> list[float | None]:
        return [
            float(
                (ended or bool(boxed(without_thinking(text))))
                and same_answer(final_answer(text), stated_answer(answer))
            )
            for text, ended, answer in _cases(completions, columns, self.column)
        ]

    def check_rows(self, rows: Sequence[Row]) -> None:
        for number, row in enumerate(rows, 1):
            if not stated_answer(row.get(self.column)):
                raise InputError(f"Row {number} has no answer in the column {self.column}.")


class SQLExecutionReward:
    """Whether the query gives the rows of the one in `column`, in any order unless that one orders
    them. Rows that its ORDER BY leaves tied may fall either way. The reward is None where that
    query gives no rows, as so many wrong queries would.

    `db` is a SQLite file, or a folder of them, which the column `db_id` names as in Spider and
    BIRD. A query can only read, and earns 0 if it fails or reaches a limit.
    """

    def __init__(
        self,
        db: str | os.PathLike[str],
        column: str = "sql",
        *,
        max_steps: int = 10_000_000,
        max_bytes: int = 100_000,
        max_seconds: float = 10,
    ) -> None:
        require(Count, max_steps=max_steps)
        require(Annotated[Count, Field(lt=2**31)], max_bytes=max_bytes)
        require(Positive, max_seconds=max_seconds)
        self.column, self.limits = column, Limits(max_steps, max_bytes, max_seconds)
        self._path = Path(db).expanduser().absolute()
        self.is_folder = self._path.is_dir()
        self._files = _files_in(self._path) if self.is_folder else {"": self._path}
        self._open: dict[str, Database] = {}
        self._expected: dict[tuple[Database, str], Rows] = {}
        self._ties: dict[tuple[Database, str], Ties] = {}
        if not self.is_folder:
            self.database()
        self.size = sum(file.stat().st_size for file in self._files.values())  # for a resume

    def __call__(
        self, prompts: Any, completions: Sequence[Any], **columns: Any
    ) -> list[float | None]:
        names = columns.get("db_id") or [None] * len(completions)
        cases = _cases(completions, columns, self.column)
        return [self._score(*case, name) for case, name in zip(cases, names, strict=True)]

    def database(self, name: Any = None) -> Database:
        if self.is_folder and name is None:
            raise InputError(f"{self._path} is a folder, so each row needs a db_id.")
        if (key := str(name).strip() if self.is_folder else "") not in self._files:
            raise InputError(f"{self._path} has no database {key!r}.{suggest(key, self._files)}")
        if key not in self._open:
            self._open[key] = Database(self._files[key], self.limits)
        return self._open[key]

    def expected(self, query: Any, name: Any = None) -> Rows:
        key = (self.database(name), str(query))
        if key not in self._expected:
            try:
                rows = key[0].rows(key[1])
            except QueryError as error:
                raise InputError(f"The query {key[1][:60]!r} cannot run: {error}.") from None
            is_void = len(rows) == 1 and set(rows[0]) == {None}  # an aggregate over no rows
            self._expected[key] = [] if is_void else rows
        return self._expected[key]

    def check_rows(self, rows: Sequence[Row]) -> None:
        for number, row in enumerate(rows, 1):
            if not isinstance(row.get(self.column), str):
                raise InputError(f"Row {number} has no query in the column {self.column}.")
            try:
                self.expected(row[self.column], row.get("db_id"))
            except InputError as error:
                raise InputError(f"Row {number}: {error}") from None

    def _score(self, text: str, ended: bool, right: str, name: Any) -> float | None:
        if not (expected := self.expected(right, name)):
            return None
        text = without_thinking(text)
        query = fenced_query(text) or text * ended
        try:
            found = self.database(name).rows(query, len(expected) + 1)
        except QueryError:
            return 0.0
        ordered = is_ordered(right)
        if same_rows(found, expected, ordered):
            return 1.0
        if not ordered or len(found) != len(expected):
            return 0.0
        if (key := (self.database(name), right)) not in self._ties:
            self._ties[key] = ties_of(*key, expected)
        return float(differ_in_ties(found, self._ties[key]))


def _cases(
    completions: Sequence[Any], columns: dict[str, Any], name: str
) -> list[tuple[str, bool, Any]]:
    if name not in columns:
        raise InputError(f"The reward reads the column {name}, which the rows do not have.")
    ended = columns.get("ended", [True] * len(completions))
    if isinstance(columns[name], str) or len(columns[name]) != len(completions):
        raise InputError(f"{name} should be a list, with an entry for each completion.")
    return list(zip(map(text_of, completions), ended, columns[name], strict=True))


def _files_in(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in visible_files(folder):
        if file.suffix.lower() in _DATABASES and files.setdefault(file.stem, file) != file:
            raise InputError(f"{folder} holds two databases with the name {file.stem}.")
    if not files:
        raise InputError(f"{folder} holds no file that ends in {listing(_DATABASES)}.")
    return files
