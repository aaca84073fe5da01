"""Questions and their answers, from a file or from records in memory."""

import json
import os
import re
import warnings
from ast import literal_eval
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from centralized.language.chat import Prompt
from fedlab.data.records import first_column, read_records, text_of_cell, texts_in
from fedlab.data.tables.grids import Grid, plain
from fedlab.errors import InputError

Data = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Grid
QUESTIONS = ("question", "prompt", "problem")
ANSWERS = ("answer", "ground_truth", "gold", "target", "solution")
_QUOTED, _NUMERAL = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""", r"-?\d+(?:\.\d*)?"


def grid_of(data: Data, anchors: Sequence[str] = QUESTIONS, sheet: str | None = None) -> Grid:
    """`data` is a file, a list of dicts, a `datasets.Dataset` or a pandas frame."""
    if isinstance(data, Grid):
        return data
    if isinstance(data, str | os.PathLike):
        grid = read_records(Path(data).expanduser(), anchors, sheet)
        for note in grid.notes:
            warnings.warn(note, stacklevel=3)
        return grid
    records = data.to_dict("records") if hasattr(data, "iloc") else list(data)  # type: ignore[attr-defined]
    if not records or not all(isinstance(record, Mapping) for record in records):
        raise InputError("data should be a file, or a list of dicts that is not empty.")
    names = dict.fromkeys(name for record in records for name in record)
    columns: dict[str, Sequence[Any]] = {
        plain(name): [_plain(record.get(name)) for record in records] for name in names
    }
    grid = Grid(Path("data"), columns, range(1, len(records) + 1))
    first_column(grid, anchors)
    return grid


def questions_in(grid: Grid, *names: str, label: str | None = None) -> list[Prompt]:
    """Each is a text or a list of messages. A column `body`, as SVAMP has, goes before it, unless
    that holds the questions or is the `label`.
    """
    column = first_column(grid, names or QUESTIONS)
    if not isinstance(grid.columns[column][0], list):
        has_body = "body" in grid.columns.keys() - {column, plain(label or "")}
        texts = texts_in(grid, column)
        bodies = grid.columns["body"] if has_body else [""] * len(texts)
        return [f"{body} {text}".strip() for body, text in zip(bodies, texts)]
    for index, cell in enumerate(grid.columns[column]):
        if not (isinstance(cell, list) and cell and all(map(_is_message, cell))):
            where = grid.at(index, column)
            raise InputError(
                f"{where} should hold messages, each with a role and a text as content."
            )
        if cell[-1]["role"] != "user":
            raise InputError(f"{grid.at(index, column)} should end with a message of the user's.")
    return [
        [{"role": each["role"], "content": each["content"]} for each in cell]
        for cell in grid.columns[column]
    ]


def lists_in(grid: Grid, *names: str) -> list[list[str]]:
    """A cell is one text or a list of texts. A table may hold a list as JSON or as Python's."""
    column, found = first_column(grid, names), []
    for index, cell in enumerate(grid.columns[column]):
        items = items_of(cell)
        if not items or any(isinstance(each, dict | list | tuple | None) for each in items):
            raise InputError(f"{grid.at(index, column)} should hold a text, or a list of texts.")
        found.append([text_of_cell(each).strip() for each in items])
    return found


def instructed(question: Prompt, instruction: str, before: str = "") -> Prompt:
    """The instruction follows the text, or the last message."""
    if isinstance(question, str):
        return "\n\n".join(filter(None, (before, question, instruction)))
    *earlier, last = question
    return [*earlier, last | {"content": instructed(last["content"], instruction, before)}]


def items_of(cell: Any, numbers: bool = True) -> list[Any]:
    """A text that spells a list is that list, as JSON, Python or numpy write it. Of numbers, only
    with `numbers`.
    """
    if isinstance(cell, str) and re.fullmatch(r"\[.*\]", text := cell.strip(), re.DOTALL):
        for item in (_QUOTED, *[_NUMERAL] * numbers):
            if not re.sub(rf"{item}|[\s,]", "", text[1:-1]):
                with suppress(ValueError, SyntaxError):
                    return [_literal(each) for each in re.findall(item, text)]
    return list(cell) if isinstance(cell, list | tuple) else [cell] * bool(str(cell).strip())


def _literal(item: str) -> Any:
    """JSON first, whose escapes of emoji Python would read as halves."""
    if item[0] not in "'\"":
        return item
    with suppress(ValueError):
        return json.loads(item)
    return literal_eval(item)


def _plain(cell: Any) -> Any:
    """A frame holds lists as arrays. One of several axes is an image, or boxes, and stays."""
    if cell is None or (isinstance(cell, float) and cell != cell):
        return ""
    is_list = getattr(cell, "ndim", None) == 1 and hasattr(cell, "tolist")
    return [_plain(each) for each in cell.tolist()] if is_list else cell


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and all(isinstance(item.get(k), str) for k in ("role", "content"))
