"""Indicators, plain or defanged. They are only ever text: nothing here resolves or fetches one."""

import ipaddress
import re
from collections.abc import Callable
from functools import cache

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.findings import Mention, Span

KINDS = ("url", "email", "ip", "domain", "hash")
_FANGED_DOT = r" ?[\[({] ?(?:\.|dot) ?[\])}] ?"
_DOT = rf"(?:\.|{_FANGED_DOT})"
_HOST = rf"(?:[a-z0-9][a-z0-9-]{{0,62}}{_DOT}){{1,8}}[a-z][a-z0-9-]{{1,23}}(?![\w-])"
_VERSION = re.compile(r"\b(?:versions?|v|build|release|firmware|before|prior to) ?$", re.I)
_PATTERNS = {
    "url": r"\b(?:h[tx]{2}ps?|f[tx]p)(?:://|\[://\]|\[:\]//)[^\s<>\"'`\u201d]{1,2000}",
    "email": rf"(?<![\w.+-])[\w.+-]{{1,64}}(?:@| ?[\[(](?:@|at)[\])] ?){_HOST}",
    "ip": rf"(?<![\w.])(?:\d{{1,3}}{_DOT}){{3}}\d{{1,3}}(?!\w|\.\d)"
    r"|(?<![\w:])(?:[0-9a-f]{1,4})(?:(?::|\[:\])[0-9a-f]{0,4}){2,7}(?![\w:])",
    "domain": rf"(?<![\w.\\/@-]){_HOST}",
    "hash": r"\b(?:[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32})\b",
}


def refanged(text: str) -> str:
    text = re.sub(_FANGED_DOT, ".", text, flags=re.I)
    text = re.sub(r" ?[\[(](?:@|at)[\])] ?", "@", text, flags=re.I)
    text = text.replace("[://]", "://").replace("[:]", ":")
    return re.sub(r"^fxp", "ftp", re.sub(r"^h[tx]{2}p", "http", text, flags=re.I), flags=re.I)


def defanged(text: str) -> str:
    """Defang the text's indicators, so that no browser, terminal or spreadsheet links to them."""
    parts, reached = [], 0
    for kind, value, (start, end) in indicators_in(text):
        if kind != "hash":
            inert = re.sub(r"^ftp", "fxp", re.sub(r"^http", "hxxp", value)).replace(".", "[.]")
            parts += [text[reached:start], inert]
            reached = end
    return "".join([*parts, text[reached:]])


def without_indicators(text: str) -> str:
    spans = [mention.span for mention in indicators_in(text)]
    starts, ends = [0, *(span.end for span in spans)], [*(span.start for span in spans), len(text)]
    return " ".join(text[start:end] for start, end in zip(starts, ends))


def host_of(indicator: str) -> str:
    """Return the host of a URL. Any other indicator is returned unchanged."""
    found = re.match(r"\w+://(?:[^/@]*@)?(?:\[([^\]]+)\]|([^/:?#]+))", indicator)
    return (found[1] or found[2]).lower() if found else indicator


def indicators_in(text: str) -> list[Mention]:
    """Return the indicators in order. A host inside a URL or an address is not listed again."""
    found, taken = list[Mention](), bytearray(len(text))
    for kind, pattern in _PATTERNS.items():
        for match in re.finditer(pattern, text, re.I):
            written = _without_punctuation(match[0]) if kind == "url" else match[0]
            start, end = match.start(), match.start() + len(written)
            is_plain_ip = kind == "ip" and refanged(written) == written
            is_version = is_plain_ip and _VERSION.search(text, max(0, start - 12), start)
            if not (is_version or any(taken[start:end])) and (value := _READERS[kind](written)):
                found.append(Mention(kind, value, Span(start, end)))
                taken[start:end] = b"\1" * len(written)
    return sorted(found, key=lambda mention: mention.span)


def _without_punctuation(url: str) -> str:
    url = url.rstrip(".,;:!?*")
    while url[-1] in ")]" and url.count(url[-1]) > url.count("(" if url[-1] == ")" else "["):
        url = url[:-1].rstrip(".,;:!?*")
    return url


def _url(written: str) -> str | None:
    parts = re.fullmatch(r"(\w+://[^/?#]+)(.*)", refanged(written))
    return parts and parts[1].lower() + parts[2]


def _ip(written: str) -> str | None:
    try:
        address = ipaddress.ip_address(refanged(written))
    except ValueError:
        return None
    return str(address) if re.search(r"\d", written) else None  # Add::Face is C++


def _domain(written: str) -> str | None:
    """Return the domain name, or None for a lookalike such as run.sh or ASP.NET."""
    name = refanged(written)
    ending = name.rpartition(".")[2]
    if name != written:
        return None if ending.lower() in ("exe", "dll") else name.lower()
    return name.lower() if ending in _top_level_domains() else None


@cache
def _top_level_domains() -> set[str]:
    words = bundled("vocabulary")
    countries = {code.lower() for code in words["countries"]}
    return countries - set(words["file endings"].split()) | set(words["domain endings"].split())


_READERS: dict[str, Callable[[str], str | None]] = {
    "url": _url,
    "email": lambda written: refanged(written).lower(),
    "ip": _ip,
    "domain": _domain,
    "hash": str.lower,
}
