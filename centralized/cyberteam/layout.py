"""Tells a report's account of an attack from its headings, its advice and its paperwork."""

import re
from functools import lru_cache

from centralized.cyberteam.findings import Span
from centralized.cyberteam.headings import Line, Part, lines_of, section_named
from centralized.cyberteam.overlaps import Overlaps
from centralized.cyberteam.prose import sentence_at, sentences

_OPENING = r"[\W\d_]{0,8}"  # a bullet, a number or emphasis
_LABEL = re.compile(rf"{_OPENING}([A-Za-z][A-Za-z /&]{{1,40}})[*_]*:[*_]*(?:\s+|$)")
_ATTACKERS = (
    r"(?:actors?|attackers?|adversar(?:y|ies)|intruders?|operators|affiliates|group|malware"
    r"|ransomware|implant|backdoor|loader)"
)
_NARRATIVE = re.compile(
    rf"{_OPENING}(?:[^,]{{1,40}}, )?(?:the |these )(?:[\w-]+ ){{0,2}}{_ATTACKERS} "
    r"(?:then |also |later |has |have |had )*(?:\w+ed|ran|stole|wrote|sent|took|uses?)\b",
    re.I,
)
_DEFENDERS = (
    r"(?:organi[sz]ations|administrators|admins|defenders|customers|users|you|teams|companies"
    r"|owners|agencies|staff)"
)
# A list of what malware can do is in the imperative too, so only the defenders' verbs count.
_ADVICE = re.compile(
    rf"^{_OPENING}(?:[^,]{{1,60}}, )?(?:please |immediately |regularly |always )?"
    r"(?:(?:enforce|ensure|implement|apply|upgrade|restrict|consider|educate|train|segment|rotate"
    r"|minimi[sz]e|prioriti[sz]e|investigate|harden|maintain (?:offline|regular)|do not|make sure"
    r"|(?:monitor|hunt|watch|look) for|keep (?:\w+ ){0,3}(?:backups|up to date|updated|patched)"
    r"|(?:enable|require|use) (?:[\w-]+ ){0,2}(?:MFA|multi-?factor|two-factor|logging)"
    r"|(?:install|download) the (?:\w+ )?(?:patch|fix|update)|update to|reset all)\s"
    r"|(?:block|review|audit|patch|limit) (?:the|all|any|your|these|access|\S+[.\]]\w))"
    rf"|\b{_DEFENDERS}\b[^,;]{{0,60}}? (?:should|are (?:\w+ )?(?:advised|urged|encouraged))\b"
    r"|\b(?:recommends?|(?:is|are) (?:\w+ )?recommended|(?:we|strongly) "
    r"(?:advise|urge|encourage))\b"
    r"|\b(?:analysts|responders|defenders|(?:security|response|IT) team|SOC) (?:then )?(?:reviewed"
    r"|isolated|collected|removed|deleted|blocked|reset|restored|reimaged|contained|disabled)\b"
    r"|\b(?:as a workaround|to mitigate|(?:are|is) protected (?:by|from|against))\b",
    re.I,
)
_PAPERWORK = re.compile(
    rf"^{_OPENING}(?:TLP ?:|copyright\b|all rights reserved|(?-i:By [A-Z]\w+(?: [A-Z]|,| \|))"
    r"|(?:first |last )?(?:published|posted|released|issued|updated|revised)(?: on)?\W+"
    r"(?:\d|\w+\.? \d)|(?:for (?:more|further|additional) (?:details|information)|learn more"
    r"|download the PDF|read more|contact us|follow us|subscribe)\b"
    r"|this (?:joint )?(?:advisory|report|alert|document) (?:uses|is provided|is marked))"
    r"|\u00a9|\bfor informational purposes\b|\bthanks?\b.{0,200}\bfor reporting\b|\bTel\.? ?[:+]",
    re.I,
)
_POTENTIAL = re.compile(
    r"\b(?:could|may|might|would) (?:\w+ly )?(?:allow|enable|let|permit|lead to|be exploited)\b"
    r"|\b(?:vulnerability|flaw|bug|issue|CVE-[\d-]+)\b.{0,150}?\b(?:allows?|lets|enables|permits)\b"
    r"|\ban? (?:[\w,-]+ ){0,3}attacker\b[^,;]{0,80}? (?:can|could|may|might)\b"
    r"|\bCVSS\b|\bbase score\b",
    re.I,
)
_EXPLOITED = re.compile(r"(?<!be )(?<!if )\b(?:exploit(?:ed|s)|(?:are|is|were) exploiting)\b", re.I)
_READ = 600  # characters of a sentence, which may be a whole list of indicators


def part_at(text: str, span: Span) -> Part:
    """Return what the sentence around `span` is about."""
    return _parts(text).get(sentence_at(text, span), Part.ACCOUNT)


def tells_of_the_attack(text: str, span: Span) -> bool:
    return part_at(text, span) in (Part.ACCOUNT, Part.INDICATORS)


def is_narrative(sentence: str) -> bool:
    """Return whether the attackers are the subject of a sentence on what they did."""
    return bool(_NARRATIVE.match(sentence))


def without_label(sentence: str) -> str:
    """Drop a heading that is run into its sentence, as in "Technical details: It ran"."""
    label = _LABEL.match(sentence)
    return sentence[label.end() :] if label and section_named(label[1]) else sentence


@lru_cache(maxsize=16)
def _parts(text: str) -> dict[Span, Part]:
    lines = Overlaps((line.span, line) for line in lines_of(text))
    return {
        span: _part(" ".join(span.of(text)[:_READ].split()), lines.at(span)[0])
        for span in sentences(text)
    }


def _part(sentence: str, line: Line) -> Part:
    label = _LABEL.match(sentence)
    section = (section_named(label[1]) if label else None) or line.section
    if section is Part.ACCOUNT and line.section is not Part.INDICATORS:
        section = line.section  # a label such as "Note:" does not leave its section
    is_about_the_attack = section in (Part.ACCOUNT, Part.INDICATORS)
    if line.is_heading or (label and label[1].lower() in ("subject", "title", "advisory", "alert")):
        return Part.HEADING if is_about_the_attack else section
    if _NARRATIVE.match(sentence):
        return section if is_about_the_attack else Part.ACCOUNT
    if _PAPERWORK.search(sentence):
        return Part.PAPERWORK
    if not is_about_the_attack:
        return section
    if _ADVICE.search(sentence):
        return Part.ADVICE
    if _POTENTIAL.search(sentence) and not _EXPLOITED.search(sentence):
        return Part.POTENTIAL
    return section


_DATELINE = re.compile(
    r"\b(?:(?:patch|fix|update|advisory|report|bulletin)\w*\s(?:\w+\s){0,2}"
    r"(?:published|released|issued)|(?:published|released|issued)\s(?:[\w-]+\s){0,3}"
    r"(?:patch|fix|update|advisory|report|bulletin)\w*|patched|fixed)\s(?:on|in)\s$",
    re.I,
)


def is_a_dateline(text: str, date: Span) -> bool:
    """Return whether a date is that of the report or of a patch, and not of the attack."""
    before = text[max(0, date.start - 80) : date.start]
    return part_at(text, date) is Part.PAPERWORK or bool(_DATELINE.search(before))
