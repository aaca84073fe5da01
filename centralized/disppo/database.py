"""Runs SQL that nobody has checked, on a SQLite file that it can only read."""

import sqlite3
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from fedlab.readers.files import require_path
from fedlab.support.errors import InputError

Rows = list[tuple[Any, ...]]
_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
# They load code, fill memory in one step, or would give one query different rewards.
_FORBIDDEN = {"load_extension", "fts3_tokenizer", "zeroblob", "randomblob", "random"}
_STEPS_BETWEEN_CHECKS = 100
_TABLES = """
    SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type IN ('table', 'view') AND t.name NOT GLOB 'sqlite_*' ORDER BY t.rowid, c.cid
"""


class QueryError(Exception):
    """A query that is wrong, is not allowed, or is over a limit."""


@dataclass(frozen=True)
class Limits:
    max_steps: int  # of SQLite's virtual machine
    max_bytes: int  # of one value or row
    max_seconds: float  # for few steps that are each slow


class Database:
    def __init__(self, path: Path, limits: Limits) -> None:
        require_path(path)
        self._address, self._limits = f"{path.absolute().as_uri()}?mode=ro", limits
        self._tables: dict[str, list[str]] = {}
        try:
            with closing(self._connect()) as connection:
                for table, column in connection.execute(_TABLES):
                    self._tables.setdefault(table, []).append(column)
        except sqlite3.Error as error:
            raise InputError(f"Cannot read {path} as a SQLite database: {error}.") from None
        if not self._tables:
            raise InputError(f"The database {path} has no tables.")

    @property
    def schema(self) -> str:
        """A line for each table: its name and its columns."""
        return "\n".join(
            f"{_spelled(table)}({', '.join(map(_spelled, columns))})"
            for table, columns in self._tables.items()
        )

    def rows(self, query: str, most: int | None = None) -> Rows:
        """The first `most`. Each query gets its own connection, so none can affect another."""
        limits, steps, reached = self._limits, 0, ""
        deadline = time.monotonic() + limits.max_seconds

        def is_over() -> bool:
            nonlocal steps, reached
            steps += _STEPS_BETWEEN_CHECKS
            if steps > limits.max_steps:
                reached = f"it takes more than max_steps={limits.max_steps}"
            elif time.monotonic() > deadline:
                reached = f"it takes more than max_seconds={limits.max_seconds:g}"
            return bool(reached)

        with closing(self._connect()) as connection:
            with suppress(sqlite3.OperationalError):  # their first use counts as a write
                connection.execute("SELECT 1 FROM json_each('[]'), json_tree('[]')")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.max_bytes)
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            connection.set_authorizer(_authorise)  # mode=ro would allow ATTACH and VACUUM INTO
            connection.set_progress_handler(is_over, _STEPS_BETWEEN_CHECKS)
            try:
                cursor = connection.execute(query)
                if cursor.description is None:
                    raise QueryError("it is no query")
                return list(islice(cursor, most))
            except sqlite3.DataError:
                raise QueryError(f"a value has more than max_bytes={limits.max_bytes}") from None
            except (sqlite3.Error, ValueError, MemoryError) as error:
                raise QueryError(reached or str(error)) from None

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._address, uri=True, isolation_level=None)
        connection.text_factory = lambda raw: raw.decode(errors="backslashreplace")
        return connection


def _authorise(action: int, _: str | None, function: str | None, *__: str | None) -> int:
    is_harmless = action == sqlite3.SQLITE_FUNCTION and str(function).lower() not in _FORBIDDEN
    return sqlite3.SQLITE_OK if action in _READS or is_harmless else sqlite3.SQLITE_DENY


def _spelled(name: str) -> str:
    return name if name.isidentifier() else '"' + name.replace('"', '""') + '"'
