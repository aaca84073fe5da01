"""Collects what is wrong with some tables, so that one message reports all of it."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedlab.support.errors import InputError

_MOST_SHOWN = 25


class Problems:
    def __init__(self) -> None:
        self._messages: dict[str, None] = {}
        self._columns: dict[str, None] = {}

    def add(self, message: str, column: str | None = None) -> None:
        """Give the `column` if ignoring it would settle the problem."""
        self._messages[message] = None
        self._columns |= {column: None} if column else {}

    @contextmanager
    def caught(self, column: str | None = None) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(str(error), column)

    def raise_any(self, ignored: list[str] | None = None) -> None:
        """Give the columns that are `ignored` already, if data.ignore is a way out."""
        first, *others = self._messages or [""]
        if not others:
            if first:
                raise InputError(first)
            return
        lines = [f"- {message}" for message in (first, *others)][:_MOST_SHOWN]
        if ignored is not None and len(self._columns) > 1:
            names = ",".join(f'"{n}"' if "," in n else n for n in (*ignored, *self._columns))
            lines.append(f"To leave out all of these columns, set 'data.ignore=[{names}]'.")
        raise InputError("\n".join([f"The data has {1 + len(others)} problems:", *lines]))
