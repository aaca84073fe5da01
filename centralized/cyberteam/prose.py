"""Sentences, clauses and words of English reports, as offsets into the text as it was given."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

from centralized.cyberteam.findings import Span

WORD = re.compile(r"[^\W_]+")
CODE = re.compile(r"```[^\n`]{0,20}\n([^`]{1,8000})```|`([^`\n]{1,8000})`")
_STOP = re.compile(r"""[.!?]["'\u201d)\]]?(?=\s+[^\sa-z])""")
_ABBREVIATION = re.compile(
    r"\b(?:e\.g|i\.e|U\.S|U\.K|vs|Inc|Ltd|Corp|Co|No|Dr|Mr|Ms|Fig|approx"
    r"|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)$|(?:^|\n) *\d{1,2}$"
)
_ITEM = re.compile(r"[ \t]*(?:[-*#>|\u2022]|\d{1,2}[.)] |\d{4}-\d\d-\d\d|\d\d:\d\d|```|\r?\n)")
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")
_CLAUSE = re.compile(r"[;,:]\s|\b(?:but|however|although|while|whereas|then|instead)\b", re.I)
_DENIAL = re.compile(
    r"\b(?:no(?! (?:fewer|less|more|later)\b)|not(?! only\b)|never|neither|nor|none|cannot)\b"
    r"|n['\u2019]t\b",
    re.I,
)
_DENIAL_AFTER = re.compile(
    r"[\w ]{0,30}?\b(?:was|were|is|are|has|have)(?: not| never|n['\u2019]t) (?:been )?"
    r"(?:observed|seen|found|detected|used|involved|affected|accessed|touched|targeted|present)",
    re.I,
)
# A denial reaches over a list that ends in "or", and to the end of a clause on missing evidence.
_LONG_DENIAL = re.compile(
    rf"(?:{_DENIAL.pattern})[^,;:]{{1,80}}(?:, (?:[\w-]+ ){{0,2}}[\w-]+){{1,8}}"
    rf",? n?or [^,;:]{{1,40}}"
    r"|\bno (?:\w+ )?(?:evidence|signs?|indications?)\b(?:(?! but | and )[^,;:]){0,200}",
    re.I,
)
# "An attacker with no account can run code" denies only the account.
_LACKING = re.compile(r"\bwith no (?:\w+ ){1,4}?(?=(?:can|could|may|to)\b)", re.I)
_SUBCLAUSE = re.compile(r"\b(?:and|so|because|which|if|when|unless|until|that(?= \w+ not))\b", re.I)
_COMPARISON = re.compile(
    r"\b(?:unlike|similar to|resembl\w+|reminiscent of|(?:distinct|different|separate) from"
    r"|unrelated to|confused with|compared (?:to|with)|rather than|instead of)\s(?:the\s)?$",
    re.I,
)
_REACH = 200  # characters on either side of a span that can bear on it
_WRAPPED = 50  # a shorter line ends where its writer meant it to


@lru_cache(maxsize=16)
def sentences(text: str) -> tuple[Span, ...]:
    """A wrapped line goes on. A heading, an item of a list and a block of code do not."""
    cuts = {
        stop.end()
        for stop in _STOP.finditer(text)
        if not _ABBREVIATION.search(text, max(0, stop.start() - 8), stop.start())
    }
    for line in re.finditer(r"[^\n]*\n|[^\n]+", text):
        is_prose = len(line[0].split()) > 3 and line[0][0] not in "#|" and not line[0].isupper()
        is_prose &= "\t" not in line[0].strip()  # a row of a table
        if len(line[0]) < _WRAPPED or not is_prose or _ITEM.match(text, line.end()):
            cuts.add(line.end())
    for code in CODE.finditer(text):
        cuts.difference_update(range(code.start() + 1, code.end()))
    return tuple(_between(text, cuts))


def paragraphs(text: str) -> list[Span]:
    return list(_between(text, (gap.end() for gap in _BLANK_LINE.finditer(text))))


def _between(text: str, cuts: Iterable[int]) -> Iterator[Span]:
    for start, end in pairwise(sorted({0, *cuts, len(text)})):
        if WORD.search(part := text[start:end]):
            yield Span(end - len(part.lstrip()), start + len(part.rstrip()))


def sentence_at(text: str, span: Span) -> Span:
    own = sentences(text)
    index = bisect_right(own, (span.start, len(text))) - 1
    return own[index] if index >= 0 and own[index].meets(span) else span


def lead_in(text: str, span: Span) -> str:
    """The words of its sentence before a span, as far as they can bear on it."""
    return _unwrapped(text)[max(sentence_at(text, span).start, span.start - _REACH) : span.start]


def follow_on(text: str, span: Span) -> str:
    """The words of its sentence after a span, as far as they can bear on it."""
    return _unwrapped(text)[span.end : min(sentence_at(text, span).end, span.end + _REACH)]


def is_denied(text: str, span: Span) -> bool:
    """As in "no files were deleted", and "Mimikatz was not used"."""
    before = _LACKING.sub("", lead_in(text, span))
    if _DENIAL_AFTER.match(text, span.end):
        return True
    if not _DENIAL.search(before):
        return False
    around = before + span.of(_unwrapped(text)) + follow_on(text, span)
    if any(m.start() < len(before) < m.end() for m in _LONG_DENIAL.finditer(around)):
        return True
    return bool(_DENIAL.search(" ".join(_CLAUSE.split(before)[-1].split()[-8:])))


def is_a_comparison(text: str, span: Span) -> bool:
    """Return whether a name is there only to be compared with, as in "unlike APT28"."""
    return bool(_COMPARISON.search(lead_in(text, span)))


def without_denials(sentence: str) -> str:
    """Return a sentence without the clauses that say what did not happen."""
    kept = []
    for clause in _CLAUSE.split(_LONG_DENIAL.sub("no ", sentence)):
        if denial := _DENIAL.search(clause):
            joints = [0, *(m.start() for m in _SUBCLAUSE.finditer(clause))]
            clause = clause[: max(joint for joint in joints if joint <= denial.start())]
        kept.append(clause)
    return tidy(" ".join(kept)) if _DENIAL.search(sentence) else sentence


def affirmed(pattern: re.Pattern[str], text: str, within: Span | None = None) -> list[Span]:
    """The matches that are not denied. A line break counts as a space."""
    found = pattern.finditer(_unwrapped(text), *(within or ()))
    return [span for match in found if not is_denied(text, span := Span(*match.span()))]


@lru_cache(maxsize=16)
def _unwrapped(text: str) -> str:
    return text.replace("\n", " ").replace("\r", " ").replace("\xa0", " ")


def places_of(phrase: str, text: str) -> list[Span]:
    """Wherever it stands as whole words, in any case and with any spacing."""
    if not WORD.search(phrase):
        return []
    words = r"\s+".join(map(re.escape, phrase.split()))
    return [Span(*match.span()) for match in re.finditer(rf"(?<!\w){words}(?!\w)", text, re.I)]


def tidy(text: str) -> str:
    return " ".join(text.split())


def key_of(name: str) -> str:
    """APT 28, apt-28 and APT28 are one name."""
    return "".join(WORD.findall(name.casefold()))
