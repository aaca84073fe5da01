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

from fedlab.models.chat import Prompt
from fedlab.readers.records import first_column, read_records, text_of_cell, texts_in
from fedlab.readers.tables.grids import Grid, plain
from fedlab.support.errors import InputError

Data = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Grid
QUESTIONS = ("question", "prompt", "problem")
ANSWERS = ("answer", "ground_truth", "gold", "target", "solution")
_QUOTED, _NUMERAL = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""", r"-?\d+(?:\.\d*)?"


def grid_of(
    data: Data,
    anchors: Sequence[str] = QUESTIONS,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Grid:
    """Read a table from a file, a list of dicts, a `datasets.Dataset` or a pandas frame."""
    if isinstance(data, Grid):
        return data
    if isinstance(data, str | os.PathLike):
        grid = read_records(Path(data).expanduser(), anchors, sheet, encoding)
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
    """Return the questions, each a text or a list of messages.

    A column `body`, as in SVAMP, is put before the question, unless it is itself the column of the
    questions or the `label`.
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


def read_prompts(
    data: Data, text: str | None, label: str | None, sheet: str | None, encoding: str | None
) -> tuple[Grid, list[Prompt]]:
    """Return the table and its questions. `text` and `label` name its columns, if given."""
    names = [text] if text else QUESTIONS
    grid = grid_of(data, names, sheet, encoding)
    return grid, questions_in(grid, *names, label=label)


def identity(question: Prompt) -> str:
    """Return what a question shares with itself in another case, spacing or last mark."""
    if not isinstance(question, str):
        question = " ".join(each["content"] for each in question if each["role"] == "user")
    return " ".join(question.casefold().split()).rstrip("?. ")


def identity_in_context(question: Prompt) -> str:
    """Return `identity` with the other roles' messages, on which the answer may depend."""
    others = [] if isinstance(question, str) else [m for m in question if m["role"] != "user"]
    return str((identity(question), others))


def lists_in(grid: Grid, *names: str) -> list[list[str]]:
    """Read a column as lists of texts. A cell holds one text, or a JSON or Python list."""
    column, found = first_column(grid, names), []
    for index, cell in enumerate(grid.columns[column]):
        items = items_of(cell)
        if not items or any(isinstance(each, dict | list | tuple | None) for each in items):
            raise InputError(f"{grid.at(index, column)} should hold a text, or a list of texts.")
        found.append([text_of_cell(each).strip() for each in items])
    return found


def instructed(question: Prompt, instruction: str, before: str = "") -> Prompt:
    """Append the instruction to a text, or to the last of a list of messages."""
    if isinstance(question, str):
        return "\n\n".join(filter(None, (before, question, instruction)))
    *earlier, last = question
    return [*earlier, last | {"content": instructed(last["content"], instruction, before)}]


def items_of(cell: Any, numbers: bool = True) -> list[Any]:
    """Return a cell's items, parsing a text that spells a list as JSON, Python or NumPy would.

    A list of numbers is parsed only if `numbers` is true.
    """
    if isinstance(cell, str) and re.fullmatch(r"\[.*\]", text := cell.strip(), re.DOTALL):
        for item in (_QUOTED, *[_NUMERAL] * numbers):
            if not re.sub(rf"{item}|[\s,]", "", text[1:-1]):
                with suppress(ValueError, SyntaxError):
                    return [_literal(each) for each in re.findall(item, text)]
    return list(cell) if isinstance(cell, list | tuple) else [cell] * bool(str(cell).strip())


def _literal(item: str) -> Any:
    """Parse one item, as JSON if possible, since Python would split an escaped emoji in two."""
    if item[0] not in "'\"":
        return item
    with suppress(ValueError):
        return json.loads(item)
    return literal_eval(item)


def _plain(cell: Any) -> Any:
    """Convert a frame's 1-D array to a list. Images and boxes have more axes, and stay arrays."""
    if cell is None or (isinstance(cell, float) and cell != cell):
        return ""
    is_list = getattr(cell, "ndim", None) == 1 and hasattr(cell, "tolist")
    return [_plain(each) for each in cell.tolist()] if is_list else cell


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and all(isinstance(item.get(k), str) for k in ("role", "content"))
