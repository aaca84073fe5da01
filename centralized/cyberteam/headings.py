"""Finds a report's headings, and the kind of section that each line is in."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.findings import Span
from centralized.cyberteam.indicators import indicators_in
from centralized.cyberteam.overlaps import of_spans
from centralized.cyberteam.prose import CODE, WORD


class Part(Enum):
    """What a piece of a report is about."""

    ACCOUNT = auto()  # what the attackers did
    INDICATORS = auto()  # a list of their hosts and files
    HEADING = auto()
    POTENTIAL = auto()  # what a flaw would let an attacker do
    ADVICE = auto()  # what defenders and their products do
    PRODUCTS = auto()  # the affected products and their versions
    PAPERWORK = auto()  # the report itself: references, contacts, credits, dates


class Line(NamedTuple):
    span: Span
    section: Part
    is_heading: bool


_MARKS = re.compile(
    r"(?P<hashes>#{1,6})?[ *_]*(?P<number>(?:\d{1,2}\.)*\d{1,2}[.)]?\s|[IVX]+\.\s)?"
)
_CAPTION = re.compile(r"[*_]*(?:table|figure|fig\.|appendix|annex)\s\w{1,3}\s?[:.\u2013-]\s*", re.I)
_RULE = re.compile(r"[-=]{3,}|\|?(?: *:?-{3,}:? *\|)+(?: *:?-{3,}:?)?")
_ITEM = re.compile(r"[-*+\u2022|]\s|\d{1,2}[.)]\s")
_VERB = re.compile(r"\s(?:\w+ed|ran|stole|wrote|sent|is|are|was|were|has|have|can|uses)\s")
_ORDER = re.compile(
    r"[\W\d]*(?:Add|Apply|Audit|Block|Configure|Consider|Disable|Enable|Enforce|Ensure|Implement"
    r"|Install|Keep|Limit|Maintain|Monitor|Remove|Require|Restrict|Review|Update|Use)\s"
)
_OPENS_ADVICE = re.compile(
    r"\b(?:recommend|advis[ei][sd]?\b|urge|to mitigate|mitigations|actions to take|workaround"
    r"|to (?:protect|defend) (?:against|your))",
    re.I,
)
_OPENS_INDICATORS = re.compile(
    r"^\W*block\b|\b(?:indicators|IOCs|web ?shells"
    r"|(?:C2|malicious|dropped|attacker\S*) (?:domains|files|URLs|servers|addresses))\b",
    re.I,
)
_WORDS, _TITLE_WORDS = 5, 16  # the most in an unmarked heading, and in one in title case
_UNMARKED = 7  # the level below Markdown's six


def section_named(title: str) -> Part | None:
    """Return the section that a usual title opens. "Detection" is one, "Detection evasion" not."""
    names, title = bundled("vocabulary")["sections"], " ".join(WORD.findall(title.lower()))
    for part in Part:
        if own := names.get(part.name.lower()):
            filler = rf"(?:{names['filler']})"
            if re.fullmatch(rf"(?:{filler} )*(?:{own})(?: (?:{own}|{filler}))*", title):
                return part
    return None


def lines_of(text: str) -> Iterator[Line]:
    """Yield the lines that are not blank. A subsection is of its section's kind, and a list is of
    the kind that the line before it announces with a colon.
    """
    spans = [Span(*line.span()) for line in re.finditer(r"^.*$", text, re.M)]
    lines = ["", *(span.of(text).strip() for span in spans), ""]
    code = of_spans(Span(*block.span()) for block in CODE.finditer(text) if block[1])
    last = max(number for number, line in enumerate(lines) if line or not number)
    first = next((number for number, line in enumerate(lines) if line), 0)
    levels = {
        number: level
        for number, span in enumerate(spans, 1)
        if lines[number] and not code.at(span)
        if (level := _level(lines[number - 1 : number + 2], number == last, first == last))
    }
    final = max(levels, default=0)
    section, depth, announced = Part.ACCOUNT, 0, None
    for number, span in enumerate(spans, 1):
        if not (line := lines[number]):
            continue
        if level := levels.get(number):
            named, announced = section_named(_title(line)), None
            if number == final > min(levels) and re.match(r"About (?!the |this )", _title(line)):
                named = Part.PAPERWORK  # the publisher's closing words on itself
            # Without marks of level, only its first sentence shows that a section goes on.
            opening = lines[number + 1] or lines[min(number + 2, last)]
            if named or (level <= depth and not (section is Part.ADVICE and _ORDER.match(opening))):
                section, depth = named or Part.ACCOUNT, level
        elif not (lines[number - 1] or _ITEM.match(line) or lines[number - 2].endswith(":")):
            announced = None
        if not level and line.endswith(":"):
            announced = Part.INDICATORS if _OPENS_INDICATORS.search(line) else None
            announced = announced or (Part.ADVICE if _OPENS_ADVICE.search(line) else None)
        is_header_row = bool("|" in line and _RULE.fullmatch(lines[number + 1])) or (
            "\t" in line and "\t" not in lines[number - 1] and not re.search(r"[\d.]", line)
        )
        yield Line(span, announced or section, bool(level) or is_header_row)


def _title(line: str) -> str:
    marks = _CAPTION.match(line) or _MARKS.match(line)
    return line[marks.end() if marks else 0 :].strip("#*_:=~[] ")


def _level(around: list[str], is_last: bool, is_alone: bool) -> int | None:
    """Return a heading's level, where 1 is the highest, or None if the line is no heading."""
    before, line, after = around
    marks, title = _MARKS.match(line), _title(line)
    assert marks is not None
    if marks["hashes"] and line[marks.end("hashes") :].startswith(" "):
        return len(marks["hashes"])
    if _CAPTION.match(line) and len(title.split()) <= _TITLE_WORDS:
        return _UNMARKED + 1 if line.lower().lstrip("*_")[0] in "tf" else 1
    if re.search(r"(?:\. ?){4,} ?\d+$", line):
        return _UNMARKED + 1  # a line of the table of contents
    words, number = title.split(), marks["number"]
    if not 0 < len(words) <= _TITLE_WORDS or (_ITEM.match(line) and not number):
        return None
    if number and _ITEM.match(line) and (_ITEM.match(before) or _ITEM.match(after)):
        return None  # an item of a numbered list
    level = (
        len(re.findall(r"\d+|[IVX]+", number)) if number else 1 if title.isupper() else _UNMARKED
    )
    follows_a_break = not before or before[-1] in ".!?:" or before.isupper()
    if section_named(title) and (follows_a_break or title[0].isupper()):
        return level
    if title[-1] == "?" and len(words) <= 2 * _WORDS and not re.search(r"[.!] ", title):
        return level
    if title[-1] in ".!?,;" or not title[0].isupper() or re.search(r"[\\|`=]|\w\.\w|: ", title):
        return None
    if indicators_in(title):
        return None
    if _RULE.fullmatch(after) or re.fullmatch(r"(\*\*|__).+\1:?", line):
        return level
    if title.isupper() and (len(words) > 1 or not is_alone) and follows_a_break:
        return level
    if not follows_a_break or is_alone or _VERB.search(f" {title} "):
        return None
    if line.endswith(":"):
        return level if len(words) <= _WORDS and not is_last else None
    is_titled = all(word[0].isupper() for word in words if len(word) > 4 and word[0].isalpha())
    if is_last:
        return level if is_titled and not before else None
    leads_on = not after or after[-1] in ".:" or len(after.split()) > 8 or _ITEM.match(after)
    is_wrapped = after[:1].islower()
    return level if leads_on and not is_wrapped and (is_titled or len(words) <= _WORDS) else None
