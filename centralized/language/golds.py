"""The right answers to problems, as a file states them."""

import re
import warnings
from collections.abc import Callable
from typing import Any

from fedlab.readers.tables.grids import Grid
from fedlab.support.errors import InputError, listing

_NUMBER = re.compile(r"-?\d+(/\d+)?")
_MOST_WORDS = 8  # of an answer that is not marked as one


def golds_in(grid: Grid, column: str, read: Callable[[Any], str]) -> list[str]:
    """`read` gives a cell's canonical answer, or an empty text."""
    found = []
    for index, cell in enumerate(grid.columns[column]):
        where = grid.at(index, column)
        if isinstance(cell, dict | list | tuple) or not (answer := read(cell)):
            raise InputError(f"{where} should hold an answer.")
        is_grouped = grid.delimiter == "," and "," not in answer  # as 1,234
        if grid.delimiter and not is_grouped and re.fullmatch(r"-?[\d.\s]+,\d+", str(cell).strip()):
            raise InputError(
                f"{where}: {cell!r} may have a decimal comma. Write numbers with a point and no "
                r"separators, and a list as \boxed{1,2}."
            )
        if grid.delimiter == ";" and re.fullmatch(
            r"-?[1-9]\d{0,2}([.\s]\d{3})+", str(cell).strip()
        ):
            raise InputError(
                f"{where}: {cell!r} may group its thousands. Write it without a separator, or as "
                r"\boxed{1.234} if that is a decimal point."
            )
        words = re.findall(r"(?<![\\\w])[^\W\d]{2,}", str(cell).casefold())
        if len(words) > _MOST_WORDS and all(word in answer for word in words):
            raise InputError(rf"{where} looks like a solution. Put its answer in \boxed{{}}.")
        found.append(answer)
    texts = [row for row, answer in zip(grid.rows, found) if not _NUMBER.fullmatch(answer)]
    if texts and any(len(answer) > 1 or answer.isdigit() for answer in found):  # no choices
        warnings.warn(
            f"{len(texts):,} of the answers in {grid.path.name} are no numbers, so a reply must "
            f"mark its answer, as with \\boxed{{}}: rows {listing(texts)}.",
            stacklevel=5,
        )
    return found
