"""What the offline NER knows by its shape, and not from a dictionary."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.findings import Mention, Span
from centralized.cyberteam.indicators import indicators_in
from centralized.cyberteam.names import CLASSES
from centralized.cyberteam.overlaps import of_mentions
from centralized.cyberteam.prose import CODE, tidy

_NAME = r"[A-Z][A-Za-z0-9]{2,24}"
_TITLE = rf"{_NAME}(?: {_NAME}){{0,2}}"
_CALLED = r",?\s(?:(?:that\s)?we\s(?:call|track\sas)|called|named|dubbed|(?:known|tracked)\sas)\s"
# Names that no knowledge base has yet.
_NEW = {
    "software": rf"(?i:{CLASSES['software']}){_CALLED}[\"\u201c]?({_NAME})(?!\w|\.\w)"
    rf"|(?:\b[Tt]he\s(?={_NAME})|\b(?=[A-Z][a-z]+[A-Z]))({_NAME})\s(?:{CLASSES['software']})\b",
    "actor": rf"(?i:{CLASSES['actor']}){_CALLED}[\"\u201c]?({_TITLE})(?![\w-])"
    r"|\b((?:APT|FIN|UNC|TA(?!00))\d{1,4}|(?:Storm|DEV|UAC)-\d{4})\b",
    "campaign": rf"\b(Operation\s{_TITLE})\b|campaign{_CALLED}[\"\u201c]?({_TITLE})",
}
_COUNT = re.compile(
    r"\b(?:\d{1,3}(?:,\d{3}){1,3}|(?!(?:19|20)\d\d\b)\d{1,9}|two|three|four|five|six|seven|eight"
    r"|nine|ten|dozens\sof|hundreds\sof|thousands\sof)\s(?:[a-z]+\s){0,2}?(?:victims|organi[sz]ations"
    r"|companies|firms|agencies|hospitals|clinics|banks|universities|schools|ministries|customers"
    r"|retailers|shops|stores|manufacturers|utilities|entities|users|people)\b",
    re.I,
)
_PORT = re.compile(r"\bports?\s(\d{1,5})\b|\b(?:tcp|udp)/(\d{1,5})\b", re.I)
_ARGUMENT = r"""(?:"[^"\n]{0,500}"|[^\s"]{1,8000})"""


def new_names(text: str, kind: str, is_common: Callable[[str], bool]) -> Iterator[Mention]:
    """ "The Linux backdoor" names none, and "a backdoor called Linux" would."""
    for match in re.finditer(_NEW[kind], text):
        group = match.lastindex or 0
        if not (kind == "software" and group == 2 and is_common(match[group])):
            yield Mention(kind, tidy(match[group]), Span(*match.span(group)))


def counts(text: str) -> list[Mention]:
    return [Mention("count", tidy(m[0]), Span(*m.span())) for m in _COUNT.finditer(text)]


def ports(text: str) -> list[Mention]:
    found = ((int(match[1] or match[2]), match) for match in _PORT.finditer(text))
    return [Mention("port", f"port {n}", Span(*match.span())) for n, match in found if n < 2**16]


def files(text: str) -> list[Mention]:
    taken = of_mentions(indicators_in(text))
    spans = (Span(m.start(), m.start() + len(m[0].rstrip(".:"))) for m in _file().finditer(text))
    return [Mention("file", s.of(text), s) for s in spans if not taken.at(s)]


def commands(text: str) -> list[Mention]:
    """A known program with its arguments: in backticks, in quotes, on a line, or in a sentence."""
    quoted, inline = _commands()
    spans = [
        Span(*line.span(1))
        for code in CODE.finditer(text)
        for line in re.compile(r"(?:[$>] )?(\S[^\r\n]*)").finditer(
            text, *code.span(code.lastindex or 0)
        )
        if quoted.match(line[1])
    ]
    outside = CODE.sub(lambda code: "\n" * len(code[0]), text)
    for match in inline.finditer(outside):
        group = match.lastindex or 0
        spans.append(
            Span(match.start(group), match.start(group) + len(match[group].rstrip(".,; \r")))
        )
    return [Mention("command", tidy(span.of(text)), span) for span in sorted(spans)]


SHAPES: dict[str, Callable[[str], list[Mention]]] = {
    "file": files,
    "port": ports,
    "command": commands,
}


@cache
def _file() -> re.Pattern[str]:
    endings = "|".join(bundled("vocabulary")["file endings"].split())
    folder = r"(?:Program Files(?: \(x86\))?|Start Menu|[^\s\\\"'`,;()]{1,80})"
    return re.compile(
        rf"(?:\b[A-Z]:|%\w{{1,30}}%|\bHK(?:LM|CU|EY_[A-Z_]{{1,20}}))(?:\\{{1,2}}{folder}){{1,20}}"
        r"|(?<![\w:/\]])(?:~|/(?:etc|tmp|var|usr|home|opt|dev|root|bin|lib|srv|Library))"
        r"(?:/[\w.-]{1,80}){1,20}"
        rf"|(?<![\w.-])(?:(?<![\w:/])(?:/[\w.-]{{1,80}}){{1,20}}/)?"
        rf"[\w-]{{1,80}}(?:\.[\w-]{{1,20}}){{0,2}}\.(?:{endings})\b",
        re.I,
    )


@cache
def _commands() -> tuple[re.Pattern[str], re.Pattern[str]]:
    names = "|".join(bundled("vocabulary")["programs"].split())
    program = rf"(?:[A-Z]:\\[\w\\]{{1,60}}\\|/[a-z/]{{1,20}}/)?(?:{names})(?:\.exe)?"
    flag = r"[-/][\w?]"
    # In a sentence it ends at the second word in a row that is no flag, path or quotation.
    unusual = rf"(?=\S{{0,200}}[-/\\=:|\"\d]|\S{{1,200}}\.\w){_ARGUMENT}"
    word = r"(?!(?:and|to|which|on|in|with|from|as|then|was|is)\b)\w{1,8000}"
    inline = (
        rf"[\"\u201c]({program} [^\"\u201d\n]{{1,8000}})[\"\u201d]"
        rf"|^(?:[$>] |PS> |    |\t)[ \t]{{0,12}}({program}\b[^\n]*)"
        rf"|(?<![\w\\/.-])({program}(?: {word}){{0,2}} (?={flag}){_ARGUMENT}"
        rf"(?:(?<![.,;]) {unusual}|(?<![.,;]) {word}(?= {flag}|[.,;]?\s*$|[.,;]\s)){{0,40}})"
    )
    return re.compile(rf"{program}(?:\s|$)", re.I), re.compile(inline, re.I | re.M)
