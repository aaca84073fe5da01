"""Reads the role of a place from the grammar of its sentence."""

import re
from collections.abc import Iterator, Sequence

from centralized.cyberteam.findings import Mention, Span
from centralized.cyberteam.prose import follow_on, lead_in

TARGETING = (
    r"\b(?:target\w*|victim\w*|attack(?:s|ed|ing)?|against|hits?|affect\w+|compromis\w+|breach\w*"
    r"|aimed|infect\w+|intrusions?|struck|sent to|focus\w*|stole|spie[sd] on|hacked|impacted"
    r"|extort\w+|disrupted)\b"
)
_ATTACKERS = (
    r"(?:actors?|attackers?|hackers?|adversar(?:y|ies)|intruders?|APT\d*|gangs?|cybercriminals"
    r"|criminals|spies|hacktivists)"
)
_EITHER = r"(?:groups?|operators|units?|crews?|clusters?|campaigns?|operations?|activity)"
_QUALITIES = (
    r"(?:state|nation|government|military|sponsored|backed|linked|nexus|aligned|affiliated|based"
    r"|speaking|cyber\w*|espionage|threat|hacking|hacker|ransomware|criminal|intelligence|APT"
    r"|advanced|persistent|origin)"
)
_ORGANISATIONS = (
    r"(?:compan(?:y|ies)|firms?|organi[sz]ations?|entities|business(?:es)?|agenc(?:y|ies)|banks?"
    r"|hospitals?|ministr(?:y|ies)|governments?|universit(?:y|ies)|retailers?|manufacturers?"
    r"|providers?|suppliers?|contractors?|users|customers|employees|NGOs?|institutions?|bodies"
    r"|researchers?|vendors?|utilit(?:y|ies)|officials|journalists|activists|dissidents|sectors?)"
)
_HOSTS = r"(?:servers?|host(?:ed|ing)|VPS|relays?|prox(?:y|ies)|(?:IP )?address(?:es)?|C2|nodes?)"
_CUES = re.compile(
    rf"(?P<victim>{TARGETING})|\b(?:(?P<attacker>{_ATTACKERS})|(?P<either>{_EITHER})"
    rf"|(?P<organisation>{_ORGANISATIONS})|(?P<host>{_HOSTS}))\b",
    re.I,
)
_THE = r"\s(?:the\s)?(?:government\sof\s)?$"
SPONSOR_BEFORE = re.compile(
    r"\b(?:(?:sponsored|backed|funded|directed)\sby|behalf\sof|(?:attributed|linked|tied)\sto"
    rf"|attribute[sd]?\s(?:\w+\s){{1,3}}to|(?:affiliated|aligned)\swith|works?\sfor){_THE}",
    re.I,
)
SPONSOR_AFTER = re.compile(
    r"(?:\s(?:state|government))?[\s-](?:sponsored|backed|linked|nexus|aligned|affiliated)\b"
    r"|(?:'s)?\s(?:military\s)?(?:intelligence|state\s(?:actor|hacker))",
    re.I,
)
# Only words such as "which is thought to be" may stand between the attackers and their home.
_HOME_BEFORE = re.compile(
    rf"(?:\b(?:{_ATTACKERS}|(?P<either>{_EITHER})|attacks?|intrusions?)|^They)"
    r"(?:,?\s(?:which|that|who|is|are|was|were|to|be|\w+ly|believed|thought|assessed|suspected"
    r"|appears?|seems?))*,?\s(?:(?:based|located|originat\w+)\sin"
    rf"|(?:(?:operat|originat|work|com|cam)\w+\s)?(?:from|out\sof)){_THE}"
    r"|^\W*(?:country of )?origin:\s$",
    re.I,
)
# After a verb or a preposition, "a group" may as well be a company.
_NO_OBJECT = re.compile(
    r"(?:^|,\s|\b(?:is|are|by|that|attributed\sto)\s)(?:(?:an?|the|this)\s)?(?:[\w-]+\s)?$", re.I
)
_AGENT_BEFORE = re.compile(
    rf"(?:{TARGETING}|\b(?:conducted|launched|carried\sout))\sby{_THE}", re.I
)
_ATTACKER_AFTER = re.compile(
    rf"(?P<qualities>(?:[\s-]{_QUALITIES})*)\s(?:(?P<sure>{_ATTACKERS})|(?P<either>{_EITHER}))\b"
    r"|\s(?:is|was)\s(?:\w+\s)?(?:behind|responsible)\b",
    re.I,
)
_ACTS = re.compile(
    r"\s(?:has\s|have\s)?(?:attack|target|hack|breach|compromis)(?:ed|e?s)\s(?!by|in)"
)
_ACTS_ON = re.compile(r"\b(?:targeted|targets|attacked|hacked|spie[sd]\son|against)\s$", re.I)
_ORGANISATION_AFTER = re.compile(rf"(?:'s)?(?:[\s-][\w]+){{0,3}}?\s{_ORGANISATIONS}\b", re.I)
_HOST_AFTER = re.compile(rf"(?:-based)?\s{_HOSTS}\b", re.I)
_SUFFERS = re.compile(
    r"(?:'s)?(?:[\s-](?!that\b|who\b|which\b|said\b|and\b)\w+){0,5}?,?\s"
    r"(?:(?:was|were|been|is|are|remains?)\s(?:\w+\s){0,3}?"
    r"(?:target(?:s|ed)?|victims?|attacked|hit|breached|compromised|affected|infected|hacked)\b"
    r"(?<!targets)(?!\s(?:the|an?)\b)|(?:are|were)\s(?:\w+\s){0,3}?targets\b"
    r"|fell\svictim|suffered|came\sunder\sattack)",
    re.I,
)
REPORTS = re.compile(
    r"(?:'s)?(?:\s\w+){0,3}?\s(?:warn(?:s|ed)?|said|says|announced|assess(?:es|ed)?|attribute[sd]?"
    r"|accuse[sd]|published|releas(?:ed|ing)|reported\sthat|believes?|arrested)\b",
    re.I,
)
_COMMA, _AND = re.compile(r",\s(?:the\s)?"), re.compile(r",?\s(?:and|or)\s(?:the\s|in\s)?")


def lists_of(report: str, places: Sequence[Mention]) -> Iterator[tuple[Span, Sequence[Mention]]]:
    """Yield each list of places, such as "Chile, Peru and Mali", since its places share a role."""
    start = 0
    for end, (each, following) in enumerate(zip(places, [*places[1:], None]), 1):
        gap = (each.span.end, following.span.start) if following else (0, 0)
        if _COMMA.fullmatch(report, *gap) or _AND.fullmatch(report, *gap):
            continue
        own, start = places[start:end], end
        # "In Poland, Russian hackers" is two lists.
        is_two = len(own) == 2 and _COMMA.fullmatch(report, own[0].span.end, own[1].span.start)
        for part in [own[:1], own[1:]] if is_two else [own]:
            yield Span(part[0].span.start, part[-1].span.end), part


def role_of(report: str, place: Span) -> str | None:
    """Return origin, target, infrastructure or mentioned, or None where the grammar leaves it open.

    A place is an origin only if it describes the attackers, so "firms based in Peru" is none.
    """
    before, after = lead_in(report, place), follow_on(report, place)
    cues = list(_CUES.finditer(before))
    last = cues[-1].lastgroup if cues else None
    is_attacked = any(cue.lastgroup == "victim" for cue in cues)
    is_object = last == "victim" and len(before[cues[-1].end() :].split()) <= 2
    attacker = _ATTACKER_AFTER.match(after)
    is_unqualified = attacker and attacker["either"] and attacker["qualities"] in ("", "-based")
    if is_unqualified and not _NO_OBJECT.search(before):
        attacker = None
    if _AGENT_BEFORE.search(before) and not _ORGANISATION_AFTER.match(after):
        return "origin"
    if attacker and attacker["sure"]:
        return "target" if _ACTS_ON.search(before) else "origin"
    if _SUFFERS.match(after):
        return "target"
    if home := _HOME_BEFORE.search(before):
        if not home["either"] or _NO_OBJECT.search(before[: home.start()]):
            return "origin"
        last = "organisation"
    elif SPONSOR_BEFORE.search(before) and last not in ("organisation", "host"):
        return "origin"
    if _HOST_AFTER.match(after) or last == "host":
        is_theirs = re.search(r"\b(?:C2|hosted|hosting|rented|leased|from|via|through)\b", before)
        return "target" if is_attacked and not is_theirs else "infrastructure"
    if is_object:
        return "target"
    if REPORTS.match(after) and not attacker:
        return "mentioned"
    if attacker or (SPONSOR_AFTER.match(after) and not _ORGANISATION_AFTER.match(after)):
        return "origin"
    if not cues and _ACTS.match(after):
        return "origin"
    if last in ("victim", "organisation") and is_attacked:
        return "target"
    return None
