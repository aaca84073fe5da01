"""Decides which of a report's addresses, hashes and file names are the attackers'."""

import ipaddress
import re
from collections.abc import Iterator, Sequence

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.findings import Mention, Span
from centralized.cyberteam.flaws import is_a_bulletin
from centralized.cyberteam.headings import Part
from centralized.cyberteam.indicators import host_of, refanged, without_indicators
from centralized.cyberteam.layout import part_at
from centralized.cyberteam.names import CLASSES
from centralized.cyberteam.prose import WORD, follow_on, is_denied, lead_in, tidy

INTERNAL = "an internal address"
_MALWARE = rf"(?:{CLASSES['software']}|web-?shell|payload|ransom note|malicious \w+)s?"
# What the attackers do with an address, and what defenders are told to do with theirs.
_USED = re.compile(
    r"\b(?:beacon\w*|exfiltrat\w+|sinkhol\w+|tunnel\w+|scann\w+|fetch\w+|retrieve[sd]|sender"
    r"|(?:connect|call|redirect|resolv|communicat|report)\w* (?:back|out|with)|sent (?:by|from)"
    r"|(?:connect|redirect|resolv)\w* to|(?:traffic|connections?|requests?) (?:to|from)"
    r"|download(?:s|ed)|contact(?:s|ed)|curl|wget|iwr|certutil|DownloadString"
    r"|(?:logs|hunt|monitor|look|watch) for)\b"
    # These are also words of advice and of titles, so they have to stand right before it.
    r"|\b(?:C2|C&C|command.and.control|malicious|phishing|attacker-\w+|block(?:list|ed|ing)?"
    r"|(?:IOC|indicator)s?:)(?:\W|\b(?:the|these|following|and|or|is|was|at|to|access|(?:domain"
    r"|site|server|URL|page|link|address|host|IP|hash|file)e?s?|hosted|located)\b)*$",
    re.I,
)
_USED_AFTER = re.compile(
    r",? \(?(?:(?:is|was|served|as|an?|the|its|their) )*(?:C2|C&C|malicious)\b"
)
_ATTACKERS_ACT = re.compile(
    rf"\W*(?:(?:the|this|an?|its|their) )?(?:[\w-]+ )?(?:{_MALWARE}|actors?|attackers?|operators"
    r"|intruders?|lures?|script|macro|(?:fake|phishing) \w+) (?!\w+ (?:\w+ )?(?:analy[sz]|describ"
    r"|document|report|detail|discover|cover)ed\b|analysis|report|guid|advi)",
    re.I,
)
_POINTER = re.compile(
    r"\bfor (?:\w+ ){0,2}(?:details|information|guidance|updates|assistance|help|advice)\b"
    r"|\b(?:contact|e-?mail|reach|follow|write to) (?:us|our)\b|\b(?:learn|read|find out) more\b"
    r"|\b(?:more|further|additional) (?:details|information)\b|^\W*more (?:on|about|at)\b"
    r"|\bour (?:\w+ )?(?:web ?site|site|blog|portal|advisor\w+|report|post|repository)\b",
    re.I,
)
_POINTER_BEFORE = re.compile(
    r"^\W*(?:if [^,]*, )?(?:please )?(?:contact|report|send|submit|e-?mail)\s"
    r"|\b(?:advisory|bulletin|patch|update|fix|guidance|analysis|report|write-?up|list|rules"
    r"|documentation|details|questions|incidents|alerts|copy|indicators)(?:e?s)?\b[^,;]{0,60}"
    r"\b(?:available|published|posted|found|go|be sent|be reported|be downloaded|is|are|date) "
    r"(?:\w+ )?(?:at|on|from|to|here)\W*$|\b(?:decryptor|researchers|colleagues) (?:at|from) $",
    re.I,
)
_CITED = re.compile(
    r"(?:^\W*|[,;(] ?)(?:please )?(?:see|refer to|visit|consult|contact (?:the|your))\b[^,;]{0,80}$"
    r"|\b(?:on|in|at) our(?: \w+){1,2}\W*$|"
    r"\b(?:described|documented|reported|published|detailed|explained|analy[sz]ed|according)"
    r" (?:by [\w ]{1,30}\(|(?:by [\w ]{1,30} )?(?:at|in|on|by|to)\W*)$"
    r"|\bsource: $|^\s*\[\d+\]|\]\($",
    re.I,
)
_BYSTANDER = re.compile(
    r"\b(?:legitimate|benign|genuine|official|victim['\u2019]s|impersonat\w+|spoof(?:s|ing)"
    r"|mimic\w*|imitat\w+|typosquat(?:s|ting)|look-?alike of)\s(?:[\w-]+,?\s){0,2}[`\"(]?$",
    re.I,
)
_RECIPIENT = re.compile(
    r"\b(?:(?:e-?mail|message|lure)s? (?:\w+ ){0,2}to|recipients?:?|^to:) $", re.I
)
_NO_FILES_HASH = re.compile(
    r"\b(?:commit|revision|changeset|(?:PGP|GPG|key) (?:key|fingerprint|ID)"
    r"|(?:patch|hotfix|fixed \w+)(?:['\u2019]s)? (?:SHA\S*|MD5|checksum|hash))\W+(?:is |id )?$",
    re.I,
)
_VERSION_BEFORE = re.compile(
    r"\b(?:versions?|releases?|builds?|firmware|fixed in|patched in|upgrad\w+|updat(?:e|ing) to)\b"
    r"(?:[\s\d.,:-]|\b(?:and|or|to|from|through|before|the \w+)\b)*$|[a-z]/$"
    r"|\b(?-i:[A-Z]\w+|\d) through $|[<>\u2264\u2265]=? ?$",
    re.I,
)
_VERSION_AFTER = re.compile(
    r",? (?:and|or) (?:earlier|later|prior|older|newer|below|above|higher|lower)\b"
    r"| (?:is|are) (?:\w+ )?(?:affected|vulnerable)\b| (?:fixes|contains a)\b",
    re.I,
)
_NAMED = re.compile(
    rf"\b{_MALWARE}(?: files?)?(?:['\u2019]s)?[,:]? (?:\w+ ){{0,3}}?"
    r"(?:(?:named|called|name(?: is| was|:)?|at|as|is|was) )[`\"'(\u201c]?$"
    rf"|\b{_MALWARE}(?: files?)?[,:]? [`\"'(\u201c]?$",
    re.I,
)
_PLANTED = re.compile(
    r"\b(?:drop(?:s|ped|ping)?|wrote|writes|written to|upload(?:s|ed)(?= $)|"
    r"plant(?:s|ed)|deploy(?:s|ed)|install(?:s|ed)"
    r"|download(?:s|ed)|saved as|creat(?:es|ed)|plac(?:es|ed)|(?:copies|copied) itself)\b"
    r"(?:(?!\b(?:from|into|using|via|with|by|and|but|that|which|reads?|exploit\w*|legitimate"
    r"|through|of)\b)[^;]){0,80}$",
    re.I,
)
_NAMED_AFTER = re.compile(
    rf"[`\"')\u201d]?(?:,| is| was| are| were)? \(?(?:(?:an?|the) (?:[\w.-]+ ){{0,2}})?{_MALWARE}\b"
    r"|[`\"')\u201d]? (?:is|was|were) (?:dropped|planted|written)\b",
    re.I,
)
_LISTED = re.compile(r"[`\"'\u201d]?(?:,|,? and|,? or)\s[`\"'\u201c]?")
_INTERNAL = [
    ipaddress.ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
        *("172.16.0.0/12", "192.168.0.0/16", "224.0.0.0/3", "::/127", "fc00::/7", "fe80::/10"),
    )
]


def of_the_attackers(report: str, mentions: Sequence[Mention]) -> list[Mention]:
    """Return the indicators without the references, contacts, bystanders and version numbers.

    A plain link that nothing explains is left out if the report defangs others, or also refers its
    readers to that site. So is any unexplained indicator in a bulletin that tells of no attack.
    """
    verdicts = [_is_hostile(report, each) for each in mentions]
    defangs = any(_is_defanged(report, each) for each in mentions)
    cited = {_site(each) for each, verdict in zip(mentions, verdicts) if verdict is False}

    def counts_unexplained(each: Mention) -> bool:
        is_a_link = each.kind not in ("ip", "hash")
        return not (is_a_bulletin(report) or (is_a_link and (defangs or _site(each) in cited)))

    return [
        each
        for each, verdict in zip(mentions, verdicts)
        if (counts_unexplained(each) if verdict is None else verdict)
    ]


def caution_for(report: str, indicator: Mention) -> str:
    """Return why an indicator should not simply be blocked, or an empty text."""
    host = host_of(indicator.value)
    if host == "localhost" or _is_internal(host):
        return INTERNAL
    if indicator.value in bundled("vocabulary")["shared hosts"].split():
        return "a public service"
    return "said to be legitimate" if _BYSTANDER.search(lead_in(report, indicator.span)) else ""


def planted_files(report: str, files: Sequence[Mention]) -> Iterator[Mention]:
    """Yield the files that the report lists as indicators, or says that the attackers brought."""
    words, previous = bundled("vocabulary"), None
    system = {*words["programs"].lower().split(), *words["system files"].split()}
    for each in files:
        name = re.split(r"[\\/]", each.value.lower())[-1]
        if name.removesuffix(".exe") in system and not re.search(r"[\\/]", each.value):
            continue
        before = lead_in(report, each.span)
        part, after = part_at(report, each.span), follow_on(report, each.span)
        is_malware = _NAMED.search(before) or _NAMED_AFTER.match(after)
        is_listed = previous and _LISTED.fullmatch(report, previous.end, each.span.start)
        is_planted = part is Part.INDICATORS or (part is Part.ACCOUNT and _PLANTED.search(before))
        if (is_malware or is_listed or is_planted) and not (
            _BYSTANDER.search(before) or is_denied(report, each.span)
        ):
            previous = each.span
            if "." in name or part is Part.INDICATORS:  # not a folder
                yield each


def _is_hostile(report: str, indicator: Mention) -> bool | None:
    """Return None for a plain indicator of which the words around it say nothing."""
    kind, _, span = indicator
    before, after, part = lead_in(report, span), follow_on(report, span), part_at(report, span)
    if kind in ("ip", "hash") and not _is_defanged(report, indicator):
        return _is_no_mere_number(report, span, kind)
    opening = report[max(0, span.start - 200) : span.start].rstrip(" \t\r\n-*")
    if not WORD.search(before) and opening.endswith(":"):  # a link on the line after a colon
        before = tidy(re.split(r"[.!?]\s|\n\s*\n", opening)[-1]) + " "
    publishers = tuple(f".{own}" for own in bundled("vocabulary")["publishers"].split())
    if f".{_site(indicator)}".endswith(publishers):
        return False
    is_used = _is_used(before, after)
    is_their_deed = part in (Part.ACCOUNT, Part.INDICATORS) and _ATTACKERS_ACT.match(before)
    if _is_defanged(report, indicator):
        return bool(is_used or is_their_deed or not _POINTER.search(before))
    if _CITED.search(before) or _BYSTANDER.search(before):
        return False
    if kind == "email" and _RECIPIENT.search(before):
        return False
    is_pointed_to = _POINTER_BEFORE.search(before) or (
        _POINTER.search(f"{before} {after[:40]}") and not is_used
    )
    if part in (Part.PAPERWORK, Part.PRODUCTS) or (is_pointed_to and not is_their_deed):
        return False
    is_listed = part is Part.INDICATORS and not (len(before.split()) > 2 and after.endswith("."))
    if is_used or is_listed:
        return True
    return False if part is Part.ADVICE else None


def _is_no_mere_number(report: str, span: Span, kind: str) -> bool | None:
    """A version can look like an address, and a commit or a key's fingerprint like a hash."""
    before, after, part = lead_in(report, span), follow_on(report, span), part_at(report, span)
    if kind == "hash" and _NO_FILES_HASH.search(before):
        return False
    if kind == "ip" and (_VERSION_BEFORE.search(before) or _VERSION_AFTER.match(after)):
        return False
    if part is Part.INDICATORS or _is_used(before, after):
        return True
    if part in (Part.ACCOUNT, Part.POTENTIAL):
        return None
    return part is Part.ADVICE and not re.search(r"[A-Za-z]{3}", before + after)


def _is_used(before: str, after: str) -> bool:
    near = " ".join(without_indicators(before).split()[-8:])
    return bool(_USED.search(near) or _USED_AFTER.match(after))


def _is_defanged(report: str, indicator: Mention) -> bool:
    written = indicator.span.of(report)
    return refanged(written).casefold() != written.casefold()


def _site(indicator: Mention) -> str:
    return host_of(indicator.value).rpartition("@")[2].removeprefix("www.")


def _is_internal(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return any(address in network for network in _INTERNAL)
