"""Finds where a report describes a vulnerability, and what those words say of its metrics."""

import re
from collections.abc import Sequence
from functools import lru_cache

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.cues import fix_of, pattern, weaknesses_in
from centralized.cyberteam.findings import Span
from centralized.cyberteam.headings import Part
from centralized.cyberteam.layout import is_narrative, part_at
from centralized.cyberteam.names import CLASSES
from centralized.cyberteam.overlaps import of_spans
from centralized.cyberteam.prose import affirmed, paragraphs, sentences, tidy
from centralized.cyberteam.severity import IMPACTS, METRICS, fields_in, score_of, vector_of
from centralized.cyberteam.statements import statements_in
from centralized.cyberteam.stix import CVE, cve_id

_FLAW = r"\b(vulnerabilit\w+|vulnerable(?! ?[.,])|flaws?|zero-day|security (bug|hole|issue))\b"
_AN_ATTACK = (
    rf"\b({CLASSES['software']}|web-?shell|payload|actor|attackers|attacks|exploit(ed|ation|ing)"
    r"|compromised?|campaign|intru(sion|der)|indicator|IOC|malicious|phishing|C2|beacon|dropped"
    r"|sample|observed|seen|saw|they|hxxp)s?\b|\[\.\]"
)
_PARAGRAPH = 12  # sentences. Of a longer one, only those from each cue on are read.
_UNSAID = "AV:N/AC:L/PR:N/UI:N/S:U/C:N/I:N/A:N"  # easy to exploit, and no further impact
_RATINGS = {"moderate": "Medium", "important": "High"}
_RATING = r"(low|medium|moderate|high|important|critical)"
_RATED = re.compile(
    rf"\b{_RATING}[- ]severity\b|\bseverity(?: rating| level)?(?: is| of|\W{{1,4}}) ?{_RATING}\b"
    r"|\brated (?:as )?(low|medium|moderate)\b",
    re.I,
)


@lru_cache(maxsize=16)
def passage_in(report: str) -> tuple[Span, ...]:
    """Return the sentences that name a flaw, and those of their paragraphs that may describe it."""
    named = [Span(*match.span()) for match in CVE.finditer(report)]
    named += affirmed(pattern(_FLAW), report) + [each.span for each in statements_in(report)]
    cues = of_spans([*named, *(span for _, spans in weaknesses_in(report) for span in spans)])
    ids, every, found = of_spans(named[: len(CVE.findall(report))]), of_spans(sentences(report)), []
    follows_its_heading = False
    for paragraph in paragraphs(report):
        own = every.at(paragraph)
        # General advice, such as "patch all vulnerabilities", describes no flaw.
        kept = [
            s for s in own if ids.at(s) or part_at(report, s) not in (Part.ADVICE, Part.PAPERWORK)
        ]
        places = [n for n, span in enumerate(kept) if cues.at(span)] + [0] * follows_its_heading
        near = {n + k for n in places for k in range(3)}
        found += [
            span
            for n, span in enumerate(kept)
            if n in near or (places and len(kept) <= _PARAGRAPH)
            if cues.at(span) or not _is_an_event(tidy(span.of(report)))
        ]
        follows_its_heading = (
            len(own) == 1 and bool(ids.at(paragraph)) and (part_at(report, own[0]) is Part.HEADING)
        )
    return tuple(sorted(set(found)))


@lru_cache(maxsize=16)
def is_a_bulletin(report: str) -> bool:
    """Return whether a report describes a flaw and tells of no attack."""
    return bool(passage_in(report)) and not affirmed(pattern(_AN_ATTACK), report)


def _is_an_event(sentence: str) -> bool:
    """What the intruders did next is no impact of the flaw."""
    return is_narrative(sentence) or bool(
        re.match(r"They (?:then |later |also )?\w+ed\b", sentence)
    )


def worst_flaw(report: str, passage: Sequence[Span]) -> list[Span]:
    """Return the sentences on one CVE, so that no vector mixes the metrics of several."""
    by_flaw: dict[str, list[Span]] = {}
    flaw = next((cve_id(m[0]) for span in passage if (m := CVE.search(report, *span))), "")
    for span in passage:
        flaw = cve_id(named[0]) if (named := CVE.search(report, *span)) else flaw
        by_flaw.setdefault(flaw, []).append(span)

    def rank(spans: list[Span]) -> tuple[float, bool]:
        text = " ".join(span.of(report) for span in spans)
        fields = {key: by_rules(text, key) for key in METRICS}
        return score_of(vector_of(fields)), tells_of_harm(text)

    own = list(by_flaw.values())
    return max(own, key=rank) if own[1:] else list(passage)


def cue_for(text: str, metric: str) -> tuple[str, list[Span]] | None:
    """Return the letter that words of the text give a metric, with those words."""
    for letter, cue in bundled("behaviours")["metrics"][metric]:
        if spans := affirmed(pattern(cue), text):
            return letter, spans
    return None


def by_rules(text: str, metric: str) -> str:
    """Return a metric's letter by its cues, or else as is usual for the weakness that is named."""
    if cue := cue_for(text, metric):
        return cue[0]
    weakness = next((id for id, _ in weaknesses_in(text)), None)
    only_crashes = metric in "CI" and affirmed(pattern(bundled("behaviours")["crash"]), text)
    usual = fields_in(fix_of(weakness)["vector"] if weakness and not only_crashes else _UNSAID)
    assert usual is not None
    return usual[metric]


@lru_cache(maxsize=16)
def has_known_impact(text: str) -> bool:
    """Return whether the rules can tell the impact: it is described, or its weakness is named."""
    return bool(weaknesses_in(text)) or any(cue_for(text, metric) for metric in IMPACTS)


def tells_of_harm(text: str) -> bool:
    """Return whether the text says at all what is wrong, or what an attacker gains."""
    return has_known_impact(text) or bool(affirmed(pattern(bundled("behaviours")["harm"]), text))


def ratings_in(report: str) -> set[str]:
    """Return the severities that the report states in words."""
    words = (match[match.lastindex or 0].lower() for match in _RATED.finditer(report))
    return {_RATINGS.get(word, word.title()) for word in words}
