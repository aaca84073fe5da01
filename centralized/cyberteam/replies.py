"""Reads lists and scores out of a model's replies."""

import re

from centralized.cyberteam.severity import VECTOR, fields_in, score_of, vector_of

_NOTHING = re.compile(r"(?:none|n/?a|nothing|unknown|there (?:is|are) no(?:ne)?)\b", re.I)
_NO_SCORE = re.compile(
    r"CVSS[ :]?v?[234](?:\.\d)?(?![.\d])|\bv(?:ersion )?\d\.\d|CVE-[\d-]+"
    r"|(?:out of|/) ?10(?:\.0)?\b|\b0(?:\.0)? (?:to|and) 10(?:\.0)?",
    re.I,
)
_NUMBER = r"(?<![\w.-])(10(?:\.0+)?|\d(?:\.\d+)?)(?!\w|\.\d)"


def items_in(reply: str, at_commas: bool = True) -> list[str]:
    """Without bullets, numbers, quotes and lines that only introduce the list."""
    lines = (line for line in reply.splitlines() if not line.rstrip().endswith(":"))
    bare = (re.sub(r"^\s*(?:[-*\u2022]|\d+[.)]|answer:)\s+", "", n, flags=re.I) for n in lines)
    parts = (part for line in bare for part in (re.split(r"[,;]\s", line) if at_commas else [line]))
    items = (re.sub(r"""^(["'`])(.*)\1$""", r"\2", part.strip(" \t*.")) for part in parts)
    return list(dict.fromkeys(i for i in items if i.strip("`") and not _NOTHING.match(i)))


def score_in(reply: str) -> float | None:
    """The number after "score", or else the first from 0 to 10, or else that of a vector."""
    text = _NO_SCORE.sub(" ", VECTOR.sub(" ", reply))
    if stated := re.search(rf"score\D{{0,30}}?{_NUMBER}", text, re.I) or re.search(_NUMBER, text):
        return float(stated[1])
    return score_of(vector_of(fields)) if (fields := fields_in(reply)) else None
