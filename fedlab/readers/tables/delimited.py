"""Parses CSV and its relatives with Arrow."""

import io
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.tables import grids
from fedlab.readers.tables.sheets import Sheet
from fedlab.support.errors import InputError

DELIMITERS = "\t;|, "  # by precedence: a comma may be a decimal mark, and a space anything
_SAMPLE = re.compile(r"(?:\n*+[^\n]++){0,300}")
_SAMPLE_CHARACTERS = 2_000_000
_EMPTY_LINE = "\0"  # or Arrow could not tell it from a row of empty cells


def parse_start(path: Path, text: str, delimiter: str) -> Sheet:
    """Parse the first lines, to see whether the delimiter fits."""
    first_lines = _SAMPLE.match(text[:_SAMPLE_CHARACTERS])
    assert first_lines is not None
    return _parse(path, _tidied(first_lines[0], delimiter, lambda *_: None), delimiter, 1)


def parse(path: Path, text: str, delimiter: str, start: Sheet, titles: int, prose: bool) -> Sheet:
    """Parse all of the text. Quotes must be sound after the first lines, which are `titles`.

    Unless cells are `prose`, one that holds whole rows is the work of two stray quotes.
    """
    width = Counter(start.widths[start.widths > 0].tolist()).most_common(1)[0][0]

    def check(cell: re.Match[str]) -> None:
        inner = cell["quoted"]
        holds_rows = not prose and 0 < inner.count(delimiter) == inner.count("\n") * (width - 1)
        if cell["closed"] and not cell["after"] and not holds_rows:
            return
        if (line := cell.string.count("\n", 0, cell.start()) + 1) > titles:
            raise InputError(
                f"{path}, line {line}: a quote opens and does not close at the end of its cell. "
                "Double the quotes inside a text, and put quotes around it."
            )

    return _parse(path, _tidied(text, delimiter, check), delimiter, width)


def _tidied(text: str, delimiter: str, check: Callable[[re.Match[str]], None]) -> str:
    """Drop the spaces around quoted cells, and those that align columns of numbers."""
    if delimiter == " ":
        text = re.sub(r"[ \t]+", " ", re.sub(r"(?m)^[ \t]+|(?<![ \t])[ \t]+$", "", text))
    if '"' not in text:
        return text
    ends, spaces = re.escape(delimiter) + r"\n", " *+" * (delimiter != " ")
    quoted = rf'(?<![^{ends}]){spaces}(?P<quoted>"(?:[^"]++|"")*+(?P<closed>"?)){spaces}'

    def stripped(cell: re.Match[str]) -> str:
        check(cell)
        return cell["quoted"] + cell["after"]

    return re.sub(rf"{quoted}(?P<after>[^{ends}]?)", stripped, text)


def _parse(path: Path, text: str, delimiter: str, width: int) -> Sheet:
    """Arrow takes rows of one width, so the others are padded and parsed in a second call."""
    odd: list[Any] = []
    usual = _cells(re.sub(r"(?m)^$", _EMPTY_LINE, text), delimiter, width, odd)
    count, widest = len(usual) + len(odd), max((row.actual_columns for row in odd), default=1)
    grids.require_shape(path, count, max(width, widest))
    cells, widths = np.full((count, max(width, widest)), "", object), np.full(count, width)
    places = [row.number - 1 for row in odd]
    cells[np.delete(np.arange(count), places), :width] = usual
    if odd:
        padded = "\n".join(row.text + delimiter * (widest - row.actual_columns) for row in odd)
        again = _cells(padded, delimiter, widest, [])  # a sample may end within a quote
        cells[places[: len(again)], :widest] = again
        widths[places] = [row.actual_columns for row in odd]
    widths[(widths == 1) & (cells[:, 0] == "")] = 0
    return Sheet(cells, widths)


def _cells(text: str, delimiter: str, width: int, odd: list[Any]) -> NDArray[np.object_]:
    """Return the rows that have `width` cells, and add the others to `odd`."""
    import pyarrow
    from pyarrow import csv

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    content, names = text.encode(), [str(place) for place in range(width)]
    table = csv.read_csv(
        io.BytesIO(content),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=set_aside
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
    )
    cells = np.empty((table.num_rows, width), object, order="F")
    for place, column in enumerate(table.columns):
        coded = column.combine_chunks().dictionary_encode()  # equal cells share one object
        texts = [each.replace(_EMPTY_LINE, "") for each in coded.dictionary.to_pylist()]
        cells[:, place] = np.array(texts, object)[coded.indices.to_numpy()]
    return cells
