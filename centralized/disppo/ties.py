"""The rows that an ORDER BY leaves tied, which a right query may give in any order."""

import re
from collections import Counter
from typing import Any

from centralized.disppo.database import Database, QueryError, Rows
from centralized.disppo.sql import outermost, rounded

# For each run of tied rows in a result: how many it has, and the rows that may stand there.
Ties = list[tuple[int, Counter[tuple[Any, ...]]]]
_BEYOND_LIMIT = 10_000  # rows that are searched for ties with the last one


def ties_of(database: Database, query: str, expected: Rows) -> Ties:
    """Find the ties by running the query twice more, with them broken upwards and downwards.

    A run of ties ends wherever both results have given the same rows so far. So the sort keys need
    not be among the columns, and SQLite's own collations decide what is tied.
    """
    plain = outermost(query).rstrip().rstrip(";").rstrip()
    limit = re.search(r"\bLIMIT\b(?:.*\bOFFSET\b(.+)|(.+),.*|.*)", plain, re.I | re.DOTALL)
    ordering = query[: len(plain[: limit.start()].rstrip() if limit else plain)]
    offset = query[slice(*limit.span(limit.lastindex))] if limit and limit.lastindex else "0"
    try:
        start = max(0, int(database.rows(f"SELECT {offset}")[0][0]))
        end, columns = start + len(expected), range(1, len(expected[0]) + 1)
        up, down = (
            database.rows(
                ordering
                + "".join(f", {column} COLLATE BINARY {way}" for column in columns)
                + f" LIMIT {end + _BEYOND_LIMIT}"
            )
            for way in ("ASC", "DESC")
        )
    except QueryError:  # it is over a limit, so only its own order is known to be right
        return [(1, Counter([row])) for row in rounded(expected)]
    ties, first, unmatched = Ties(), 0, set[tuple[Any, ...]]()
    balance = Counter[tuple[Any, ...]]()
    for place, (one, other) in enumerate(zip(up, down), 1):
        for row, change in ((one, 1), (other, -1)):
            balance[row] += change
            (unmatched.add if balance[row] else unmatched.discard)(row)
        if not unmatched or place == len(up):
            if (count := min(place, end) - max(first, start)) > 0:
                rows = Counter(rounded(up[first:place])) | Counter(rounded(down[first:place]))
                ties.append((count, rows))
            first = place
    return ties


def differ_in_ties(found: Rows, ties: Ties) -> bool:
    """Return whether the rows are a result that the query with these ties could have given."""
    rows, place = rounded(found), 0
    for count, allowed in ties:
        if not Counter(rows[place : place + count]) <= allowed:
            return False
        place += count
    return place == len(rows)
