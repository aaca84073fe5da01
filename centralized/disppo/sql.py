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


def is_ordered(query: str) -> bool:
    """Whether it orders its own rows, and not those of a subquery or a window."""
    depth, bare = 0, re.sub(_QUOTED, " ", query, flags=re.DOTALL)
    for mark in re.findall(r"[()]|\bORDER\s+BY\b", bare, re.IGNORECASE):
        depth += {"(": 1, ")": -1}.get(mark, 0)
        if not depth and mark != ")":
            return True
    return False


def same_rows(first: Rows, second: Rows, ordered: bool) -> bool:
    one, other = ([tuple(map(_rounded, row)) for row in rows] for rows in (first, second))
    return one == other if ordered else Counter(one) == Counter(other)


def _rounded(value: Any) -> Any:
    """A sum's last digits depend on the order in which it is taken."""
    is_fraction = isinstance(value, float) and not value.is_integer()
    return float(f"{value:.10g}") if is_fraction else value
