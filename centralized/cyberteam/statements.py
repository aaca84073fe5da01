"""Finds the CVSS scores and vectors, of versions 2, 3 and 4, that a report states."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from cvss import CVSS2, CVSS4, CVSSError

from centralized.cyberteam.findings import Span
from centralized.cyberteam.prose import lead_in
from centralized.cyberteam.severity import VECTOR, fields_in, rating_of, score_of, vector_of
from centralized.cyberteam.stix import CVE, cve_id


class Statement(NamedTuple):
    score: float
    version: int | None
    vector: str  # empty for a bare score
    span: Span

    @property
    def rating(self) -> str:
        """Version 2 has no rating above High."""
        return rating_of(min(self.score, 8.9) if self.version == 2 else self.score)

    @property
    def fields(self) -> Mapping[str, str]:
        """The letters of version 3 that the vector states, or that its own ones amount to."""
        own = dict(re.findall(r"(\w+):([A-Z])", self.vector))
        if self.version == 3 or not own:
            return own
        if self.version == 2:
            levels = {key: {"P": "L", "C": "H"}.get(own[key], "N") for key in "CIA"}
            return {"AV": own["AV"], **levels}
        levels = {key: own[f"V{key}"] for key in "CIA"}
        return {"AV": own["AV"], "PR": own["PR"], "UI": "N" if own["UI"] == "N" else "R", **levels}


_METRICS = re.compile(r"(?<![A-Z])AV: ?[A-Z]\b(?:\s?/\s{0,4}[A-Z]{1,3}: ?[A-Z]{1,5}\b){5,40}", re.I)
_NUMBER = (
    r"(?<![\w.,-])(?P<score>10(?:[.,]0)?|\d(?:[.,]\d)?)(?![\w%-]|[.,]\d|/(?! ?10)| ?(?:to \d|or ))"
)
_VERSION = r"(?:[ :-]?\(?(?:v|version )?[234](?:\.[01x])?\)?(?![\d.]\d))"
_LINK = (
    r"(?:[\s:=(*|\u2013-]|\b(?:of|is|was|at|as|a|an|only|just|now|critical|high|medium|low)\b"
    r"|(?:\w+ ){1,5}(?:is|was) |\w+ from \d\.\d to |under CVSS v?\d\.\d"
    r"|\bfor (?:CVE-[\d-]+|this \w+)|\((?:v|CVSS ?v?)[234](?:\.\d)?\)){0,12}?"
)
_SCORES = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"\b(?:CVSS(?:-B)?{_VERSION}?|base|severity)\s(?:base\s|severity\s)?(?:score|rating)s?"
        rf"{_LINK}{_NUMBER}",
        # In "CVSS 3.1" the number is the version, and in "CVSS: 3.1" and "CVSS 7.5" the score.
        rf"\bCVSS(?:{_VERSION}[\s:=(*|]+|\**:\**\s+|\s(?:of|is)\s|[\s:=(]+(?![234](?:\.[01])?\b(?!\.\d)))"
        rf"{_NUMBER}(?!\s(?:base|score|vector|\d))",
        rf"{_NUMBER}(?:\s?/\s?10|\sout\sof\s10)?\s(?:on\sthe\sCVSS|(?:CVSS\s|base\s)+score\b(?!{_LINK}\d))",
    )
]
# These are scores of a flaw only in a text that has just named one.
_LOOSE = re.compile(
    r"(?:(?:\b(?:a|the|its|with|NVD|maximum)\s|^\W*|[(,.]\s?)score|\bscore[sd](?:\s(?:it|this))?"
    r"|\b(?:gives|gave|assign(?:s|ed))\sit"
    rf"|\brate[sd](?:\sit)?|\bseverity){_LINK}(?=\d[.,]\d|10|\d\s?(?:/|out\sof)\s?10){_NUMBER}",
    re.I | re.M,
)
_FLAW = re.compile(r"CVE-\d|vulnerab|flaw|CVSS|\bbug\b|severity", re.I)
_NOT_BASE = re.compile(r"\b(?:temporal|environmental|EPSS|VPR)\s(?:\w+\s)?$", re.I)
_NAMED_VERSION = re.compile(r"CVSS[ :-]?\(?(?:v|version )?([234])(?:\.[01x])?\b", re.I)
_PREFERRED = {3: 0, None: 0, 4: 1, 2: 2}


@lru_cache(maxsize=16)
def worst_stated(text: str) -> Statement | None:
    """Return the highest statement. Of one CVE's several versions, 3 counts, or else 4."""
    cves = list(CVE.finditer(text))
    starts, by_flaw = [each.start() for each in cves], dict[str, list[Statement]]()
    for each in statements_in(text):
        flaw = cve_id(cves[max(bisect_right(starts, each.span.start) - 1, 0)][0]) if cves else ""
        by_flaw.setdefault(flaw, []).append(each)
    found = []
    for own in by_flaw.values():
        explained = {each.score for each in own if each.vector}
        own = [each for each in own if each.vector or each.score not in explained]
        found.append(min(own, key=lambda each: (_PREFERRED[each.version], -each.score)))
    return max(found, key=lambda each: each.score, default=None)


def statements_in(text: str) -> list[Statement]:
    if not _FLAW.search(text) and not re.search(r"AV:|score", text, re.I):
        return []
    found = {each.span: each for each in (*_in_tables(text), *_scores(text), *_vectors(text))}
    return [found[span] for span in sorted(found)]


def without_statements(text: str) -> str:
    kept, reached = [], 0
    for start, end in (each.span for each in statements_in(text)):
        kept.append(text[reached:start])
        reached = max(reached, end)
    return "".join([*kept, text[reached:]])


def _vectors(text: str) -> Iterator[Statement]:
    for match in VECTOR.finditer(text):
        if fields := fields_in(match[0]):
            yield Statement(score_of(vector := vector_of(fields)), 3, vector, Span(*match.span()))
    for match in _METRICS.finditer(text):
        vector = re.sub(r"/U:\w+", "", "".join(match[0].upper().split()))
        try:
            if "/AT:" in vector:
                vector = f"CVSS:4.0/{vector}"
                yield Statement(float(CVSS4(vector).base_score), 4, vector, Span(*match.span()))
            elif "/AU:" in vector.upper():
                vector = vector.replace("/AU:", "/Au:")
                yield Statement(float(CVSS2(vector).base_score), 2, vector, Span(*match.span()))
        except CVSSError:
            continue  # a mistyped vector states nothing


def _scores(text: str) -> Iterator[Statement]:
    loose = (
        m for m in _LOOSE.finditer(text) if _FLAW.search(text, max(0, m.start() - 300), m.end())
    )
    for match in (*(m for pattern in _SCORES for m in pattern.finditer(text)), *loose):
        span = Span(*match.span("score"))
        before = lead_in(text, span)
        is_version = re.search(r"CVSS[ -]?(?:version )?$", before, re.I) and re.fullmatch(
            r"[234](?:\.[01])?", match["score"]
        )
        if not (is_version or _NOT_BASE.search(text, max(0, match.start() - 30), match.start())):
            yield _score(match["score"], before, span)


def _in_tables(text: str) -> Iterator[Statement]:
    """Yield the numbers in a column whose header names CVSS or a base score."""
    columns: dict[int, str] = {}
    for line in re.finditer(r"^.*$", text, re.M):
        cells = list(re.finditer(r"[^|\t]+", line[0]))
        if len(cells) < 2:
            columns = {}
        elif not columns:
            columns = {
                number: cell[0]
                for number, cell in enumerate(cells)
                if re.search(r"CVSS|base score", cell[0], re.I)
                and not re.search(r"temporal|environmental|version\W*$", cell[0], re.I)
            }
        else:
            for number, cell in enumerate(cells):
                value = re.fullmatch(rf"[\sA-Za-z(*]*{_NUMBER}[\sA-Za-z()*]*", cell[0])
                if number in columns and value:
                    start = line.start() + cell.start() + value.start("score")
                    span = Span(start, start + len(value["score"]))
                    yield _score(value["score"], columns[number], span)


def _score(written: str, context: str, span: Span) -> Statement:
    versions = _NAMED_VERSION.findall(context)
    version = int(versions[-1]) if versions else None
    return Statement(float(written.replace(",", ".")), version, "", span)
