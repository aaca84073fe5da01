"""Dates, times of day and rhythms, in ISO 8601 where the text leaves no doubt."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import date

from centralized.cyberteam.findings import Mention, Span
from centralized.cyberteam.layout import is_a_dateline
from centralized.cyberteam.prose import sentence_at, tidy

KINDS = ("date", "ambiguous date", "time", "rhythm")
_MONTHS = "January February March April May June July August September October November December"
_MONTH = "(?P<month>{}|Sept)\\b\\.?".format("|".join(f"{m}|{m[:3]}" for m in _MONTHS.split()))
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b", r"(?P<year>(?:19|20)\d\d)\b"
_DATES = (
    r"(?<![\w./-])(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)[-/](?P<day>\d\d)(?!\d)",
    rf"(?<![\w:.]){_DAY}[\s-](?:of\s)?{_MONTH}(?:,?[\s-]{_YEAR})?",
    rf"\b{_MONTH}\s{_DAY}(?!:)(?:,?\s{_YEAR})?",
    rf"\b{_MONTH},?\s{_YEAR}",
    rf"(?<![\w./-])(?P<first>\d\d?)[/.](?P<second>\d\d?)[/.]{_YEAR}",
)
_TIME = re.compile(
    r"(?:(?<=\dT)|(?<![\w:.+]))(?P<hour>[01]?\d|2[0-3])(?=:[0-5]\d| ?[ap]\.?m\b)"
    r"(?::(?P<minute>[0-5]\d)(?::[0-5]\d(?:\.\d+)?)?)?(?![\d:])(?: ?(?P<half>[ap])\.?m\b)?"
    r"(?P<zone>Z\b| ?(?:UTC|GMT)(?:[+-]\d\d?(?::?\d\d)?)?|(?<=:\d\d:\d\d)[+-]\d\d:?\d\d)?",
    re.I,
)
_WEEKDAY = "(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
_RHYTHM = re.compile(
    r"\bevery\s(?:(?:\d+|two|three|four|five|six|ten|few)\s)?"
    r"(?:second|minute|hour|day|night|week|month)s?\b"
    rf"|\b{_WEEKDAY}\s(?:to|through)\s{_WEEKDAY}|\b{_WEEKDAY}s\b|\bevery\s{_WEEKDAY}"
    r"|\b(?:weekends?|weekdays|hourly|daily|nightly|weekly|overnight|public\sholidays)\b"
    r"|\b(?:outside\s(?:of\s)?)?(?:working|business|office)\shours\b",
    re.I,
)


def times_in(text: str) -> list[Mention]:
    """A date without its year is --MM-DD. 01/02/2024 stays as it is written."""
    found = [*_dates(text), *(_time(match) for match in _TIME.finditer(text))]
    found += [
        Mention("rhythm", tidy(m[0]).lower(), Span(*m.span())) for m in _RHYTHM.finditer(text)
    ]
    return sorted(found, key=lambda mention: mention.span)


def with_years(text: str, times: Sequence[Mention]) -> list[Mention]:
    """A date without a year comes before a later one in its sentence. Otherwise it is near the last
    date that was told, or else before the report's own, or else near the next.
    """
    whole = [each for each in times if each.kind == "date" and each.value[0] != "-"]
    own = [each for each in whole if is_a_dateline(text, each.span)]
    told = [each for each in whole if not is_a_dateline(text, each.span)]

    def dated(mention: Mention) -> Mention:
        if not (whole and mention.value.startswith("--")):
            return mention
        place = bisect_left(told, mention.span, key=lambda each: each.span)
        earlier, later = told[max(place - 1, 0) : place], told[place : place + 1]
        ends = [each for each in later if each.span.meets(sentence_at(text, mention.span))]
        anchor = (ends or earlier or own or later)[0]
        year, months = int(anchor.value[:4]), int(mention.value[2:4]) - int(anchor.value[5:7])
        if ends or (own and not earlier):
            year -= mention.value[2:] > f"{anchor.value}-31"[5:10]
        else:
            year -= round(months / 12)
        return mention._replace(value=f"{year}{mention.value[1:]}")

    return list(map(dated, times))


def _dates(text: str) -> Iterator[Mention]:
    taken = set[int]()
    for pattern in _DATES:
        for match in re.finditer(pattern, text):
            parts, span = match.groupdict(), Span(*match.span())
            if taken.intersection(range(*span)):
                continue
            taken.update(range(*span))
            if "first" in parts:
                month, day = sorted([parts["first"], parts["second"]], key=int)
                if 0 < int(month) < int(day) <= 12:
                    yield Mention("ambiguous date", match[0], span)
                    continue
                parts |= {"month": month, "day": day}
            if value := _iso(parts["year"], parts["month"], parts.get("day")):
                yield Mention("date", value, span)


def _iso(year: str | None, month: str, day: str | None) -> str | None:
    names = [name[:3] for name in _MONTHS.split()]
    number = int(month) if month.isdigit() else names.index(month[:3]) + 1
    try:
        text = date(int(year or 2000), number, int(day or 1)).isoformat()
    except ValueError:
        return None
    return f"-{text[4:]}" if not year else text if day else text[:7]


def _time(match: re.Match[str]) -> Mention:
    hour = int(match["hour"])
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    zone = "Z" if match["zone"] else ""
    if offset := re.search(r"([+-])(\d\d?):?(\d\d)?$", match["zone"] or ""):
        zone = f"{offset[1]}{int(offset[2]):02}:{offset[3] or '00'}"
    return Mention("time", f"{hour:02}:{match['minute'] or '00'}{zone}", Span(*match.span()))
