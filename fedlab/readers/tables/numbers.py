"""Numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5, perhaps with a unit sign.

A value such as 1.234 reads either way. Its column decides, then its file, and then nobody does.
"""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any

from fedlab.readers.tables.grids import Grid
from fedlab.support.errors import InputError, listing

MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "?"))
ERRORS = frozenset(
    ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!")
)
_ALSO_MISSING_AMONG_NUMBERS = frozenset(("none", "-", "--", "\u2013", "\u2014", ".", "missing"))
_SIGNS = "%$€£¥"
_GAPS = " '\u2019\u00a0\u202f"
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {m: str.maketrans(m, ".", other + _GAPS) for m, other in (".,", ",.")}


def is_missing(cell: Any) -> bool:
    return cell.strip().casefold() in MISSING if isinstance(cell, str) else cell != cell


def is_gap(cell: Any) -> bool:
    """Missing, in a column of numbers. Among words, "none" is a word."""
    return is_missing(cell) or str(cell).strip().casefold() in _ALSO_MISSING_AMONG_NUMBERS


def marks_for(cell: Any) -> str:
    """The decimal marks under which the cell is a number."""
    if not isinstance(cell, str):
        return (
            ".," if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool) else ""
        )
    text = _bare(cell)
    return "".join(mark for mark, form in _FORMS.items() if form.fullmatch(text))


def _bare(text: str) -> str:
    text = text.strip().replace("\u2212", "-")
    return "-" + text[1:].strip(_SIGNS + _GAPS) if text[:1] == "-" else text.strip(_SIGNS + _GAPS)


def _value(cell: Any, mark: str) -> float:
    return float(_bare(cell).translate(_TO_PYTHON[mark]) if isinstance(cell, str) else cell)


class Numbers:
    def __init__(self, grid: Grid, decimal: str, used: Iterable[str], strict: bool = False) -> None:
        """If `strict`, only a comma as delimiter speaks for a decimal point."""
        self._strict = strict
        self._grid, self._used = grid, list(used)
        self._given = {"point": ".", "comma": ","}.get(decimal)

    def read(self, column: str, cells: dict[Any, str], advice: str = "") -> dict[Any, float]:
        """The value of each distinct cell, given with its `marks_for`."""

        def refuse(cell: Any, problem: str) -> InputError:
            index = list(self._grid.columns[column]).index(cell)
            return InputError(f"{self._grid.at(index, column)}: {str(cell).strip()!r} {problem}")

        if odd := [cell for cell, marks in cells.items() if not marks]:
            others = listing((repr(str(cell).strip()) for cell in odd[1:]), 5)
            raise refuse(
                odd[0],
                f"is not a number{f', nor is {others}' * bool(others)}. Correct it, or leave it "
                f"empty{advice}.",
            )
        mark = self._given or next((marks for marks in cells.values() if len(marks) == 1), None)
        unsure = (c for c, marks in cells.items() if marks and _value(c, ".") != _value(c, ","))
        if not mark and (cell := next(unsure, None)) and not (mark := self._files_mark(cell)):
            raise refuse(
                cell,
                f"is {_value(cell, '.'):g} or {_value(cell, ','):g}. Say which with "
                "data.decimal=point or data.decimal=comma.",
            )
        mark, values, units = mark or ".", {}, dict[str, Any]()
        for cell, marks in cells.items():
            if mark not in marks:
                raise refuse(cell, f"does not go with the decimal mark {mark!r} of the rest.")
            if math.isinf(value := _value(cell, mark)):
                raise refuse(cell, "is infinite.")
            if value or "%" in str(cell):  # a plain 0 is the same either way
                units.setdefault("%" if "%" in str(cell) else "", cell)
            values[cell] = value / 100 if "%" in str(cell) else value  # as a workbook holds it
        if len(units) > 1:
            raise refuse(units[""], f"has no % sign, and {units['%']!r} in its column has.")
        return values

    def _files_mark(self, unsure: str) -> str | None:
        if len(self._sure_marks) == 1:
            return next(iter(self._sure_marks))
        # Semicolons are the habit of those who write decimal commas.
        usual = "." in unsure and self._grid.delimiter != ";" and "," not in self._sure_marks
        return "." if usual and (self._grid.delimiter == "," or not self._strict) else None

    @cached_property
    def _sure_marks(self) -> set[str]:
        found: set[str] = set()
        for column in self._used:
            marks = [
                marks_for(c) for c in dict.fromkeys(self._grid.columns[column]) if not is_gap(c)
            ]
            found |= {each for each in marks if len(each) == 1} if all(marks) else set()
        return found
