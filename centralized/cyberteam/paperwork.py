"""What in a report is about the report itself: its references, its contacts and its own date."""

import re

from centralized.cyberteam.findings import Mention, Span
from centralized.cyberteam.indicators import host_of
from centralized.cyberteam.prose import lead_in, sentence_at

_POINTER = re.compile(
    r"^\W*(?:please\s)?(?:see|refer\sto|read\smore|contact)\b|^\s*\[\d+\]"
    r"|\bfor\s(?:more|further)\s(?:details|information)|\b(?:contact|e-?mail)\sus\b"
    r"|^\W*(?:please\s)?report\s.*\bto\b|\b(?:advisory|patch|update|fix)\s(?:is\s)?available\b",
    re.I,
)
_HEADING = re.compile(r"^[#*\d. ]*([A-Z][A-Za-z ()&]{2,40})[:*]*\s*$", re.M)
_OF_SOURCES = re.compile(r"references|sources|resources|further reading|contacts?\b.*", re.I)
_PUBLISHERS = ("cisa.gov", "nist.gov", "mitre.org", "cve.org", "first.org", "virustotal.com")
_DATELINE = re.compile(
    r"^\W*(?:(?:first|last)\s)?(?:published|posted|released|issued|updated|revised"
    r"|(?:release|report|publication)\sdate|date)(?:\son)?\W*$",
    re.I,
)


def is_a_reference(report: str, indicator: Mention) -> bool:
    """A source or a contact, which is nothing to block. What the author defanged is never one."""
    written = indicator.span.of(report)
    if indicator.kind in ("hash", "ip") or written.casefold() != indicator.value.casefold():
        return False
    if f".{host_of(indicator.value)}".endswith(tuple(f".{own}" for own in _PUBLISHERS)):
        return True
    headings = _HEADING.findall(report, 0, sentence_at(report, indicator.span).start)
    is_listed = bool(headings and _OF_SOURCES.fullmatch(headings[-1].strip()))
    return is_listed or bool(_POINTER.search(lead_in(report, indicator.span)))


def is_a_dateline(report: str, date: Span) -> bool:
    return bool(_DATELINE.match(lead_in(report, date).rpartition("\n")[2]))
