"""The query in a completion, and whether two results are the same."""

import re
from collections import Counter
from typing import Any

from centralized.disppo.database import Rows

_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|\Z)"""
_FENCED = re.compile(r"```(?:\w*sql\w*\b)?(.*?)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r"\s*(?:SELECT|WITH|VALUES|--|/\*)", re.IGNORECASE)


def fenced_query(text: str) -> str | None:
    """The last closed block of code that holds a query. A later one may show its output."""
    blocks = reversed(_FENCED.findall(text))
    return next((block.strip() for block in blocks if _OPENING.match(block)), None)


def outermost(query: str) -> str:
    """Return the query with its comments blanked, and # in place of its quotes and brackets.

    It is as long as the query, so a place in one is that place in the other.
    """

    def hidden(found: re.Match[str]) -> str:
        return (" " if found[0][0] in "-/" else "#") * len(found[0])

    depth, kept = 0, []
    for character in re.sub(_QUOTED, hidden, query, flags=re.DOTALL):
        depth += character == "("
        kept.append("#" if depth else character)
        depth -= character == ")"
    return "".join(kept)


def is_ordered(query: str) -> bool:
    """Return whether it orders its own rows, and not those of a subquery or a window."""
    return bool(re.search(r"\bORDER\s+BY\b", outermost(query), re.IGNORECASE))


def same_rows(first: Rows, second: Rows, ordered: bool) -> bool:
    one, other = rounded(first), rounded(second)
    return one == other if ordered else Counter(one) == Counter(other)


def rounded(rows: Rows) -> Rows:
    return [tuple(map(_rounded, row)) for row in rows]


def _rounded(value: Any) -> Any:
    """A sum's last digits depend on the order in which it is taken."""
    is_fraction = isinstance(value, float) and not value.is_integer()
    return float(f"{value:.10g}") if is_fraction else value
