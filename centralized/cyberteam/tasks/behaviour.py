"""Tasks 10 to 18: what the attackers did, in which order, and what ATT&CK calls it."""

import base64
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.cues import Topic, pattern
from centralized.cyberteam.findings import INFERRED, STATED, Finding, Span
from centralized.cyberteam.flaws import is_a_bulletin, passage_in
from centralized.cyberteam.headings import Part
from centralized.cyberteam.indicators import indicators_in, without_indicators
from centralized.cyberteam.labelled import TECHNIQUE
from centralized.cyberteam.layout import is_narrative, part_at, tells_of_the_attack, without_label
from centralized.cyberteam.overlaps import of_findings, of_mentions, of_spans
from centralized.cyberteam.prose import WORD, affirmed, is_denied, sentences, tidy, without_denials
from centralized.cyberteam.tasks.step import Result, Step, merged

# The least cosine for a technique: in a sentence that holds an event, and in any other.
_IN_AN_EVENT, _ELSEWHERE = 0.15, 0.25
_ENCODED = re.compile(r"\s-e(?:c|n\w*)?\s+([A-Za-z0-9+/]{8,}={0,2})", re.I)
_EARLIER = re.compile(r"(?:Before (?:that|this)|Earlier|Previously|Beforehand)\b")
_HIGH = {"SYSTEM", "root", "Administrator", "Domain Admin"}
_LOW = {"Standard user", "Service account"}


def _observed(
    step: Step,
    name: str,
    kinds: Iterable[str],
    leads: Mapping[Span, str],
    related: Iterable[Finding] = (),
) -> Result:
    """Return a finding for each sentence that is on a topic or that an earlier task points to."""
    topic = Topic.named(name)
    labels = {span: topic.shown_in(step.report, span) for span in step.spa(topic)}
    for span, label in leads.items():
        if tells_of_the_attack(step.report, span):
            labels.setdefault(step.sentence(span), []).append(label)
    mentions, earlier = of_mentions(step.ner(*kinds) if labels else []), of_findings(related)
    found = []
    for span, own in sorted(labels.items()):
        things = [each.value for each in mentions.at(span)]
        things += [_title(each) for each in earlier.at(span)]
        label, detail = (", ".join(dict.fromkeys(words)) for words in (own or [name], things))
        found.append(Finding(step.text(span), label, detail, (span,)))
    return found, step.sum_of(labels, f"what it says about {topic.about}")


def _title(finding: Finding) -> str:
    return finding.label if re.fullmatch(r"S\d{4}", finding.value) else finding.value


def _with_files_or_hosts(step: Step, files: bool) -> list[Finding]:
    return [each for each in step[7].findings if (each.label in ("hash", "file")) == files]


def _in_prose(step: Step, findings: Iterable[Finding], label: str) -> dict[Span, str]:
    """Label the sentences around the findings, except bare lists of indicators."""
    own = {step.sentence(span) for each in findings for span in each.spans}
    return {span: label for span in own if _is_prose(step, span)}


def _is_prose(step: Step, sentence: Span) -> bool:
    words = without_indicators(step.text(sentence))
    if part_at(step.report, sentence) is Part.INDICATORS:
        return "|" not in words and len(re.findall(r"(?<!\S)[A-Za-z]{2,}(?!\S)", words)) >= 4
    return len(WORD.findall(words)) >= 4


def file_activity(step: Step) -> Result:
    hashes = _with_files_or_hosts(step, True)
    leads = _in_prose(step, hashes, "identifies a file")
    return _observed(step, "file", ["file"], leads, [*step[1].findings, *hashes])


def network_behaviour(step: Step) -> Result:
    hosts = [each for each in _with_files_or_hosts(step, False) if each.label != "email"]
    leads = _in_prose(step, hosts, "uses infrastructure")
    return _observed(step, "network", ["protocol", "port"], leads, [*step[1].findings, *hosts])


def credential_access(step: Step) -> Result:
    """Find credential access, including named software known only for stealing credentials."""
    knowledge, leads = step.knowledge, dict[Span, str]()
    for each in step[1].findings:
        entry = knowledge.of("software").get(each.value)
        known = [knowledge.of("technique").get(id) for id in entry.techniques] if entry else []
        if 2 * sum(bool(t and "credential-access" in t.tactics) for t in known) > len(known):
            leads |= dict.fromkeys(each.spans, "a tool for credentials")
    related = [*step[1].findings, *step[7].findings]
    return _observed(step, "credential", ["credential store"], leads, related)


def execution_context(step: Step) -> Result:
    related = [*step[1].findings, *step[7].findings]
    return _observed(step, "execution", ["process", "account"], {}, related)


def commands(step: Step) -> Result:
    """Find commands, and infer their purpose from their words. Encoded ones are decoded as text."""
    told, found = of_spans([*step.spa(Topic.named("command")), *step[13].spans]), []
    for each in step.ner("command"):
        decoded = _decoded(each.value)
        purposes = [
            name
            for name, _, cue in bundled("behaviours")["purposes"]
            if pattern(cue).search(f"{each.value} {decoded}")
        ]
        notes = [f"decodes to: {decoded}"] if decoded else []
        notes += [] if told.at(each.span) else ["listed, and not said to have run"]
        label = ", ".join(purposes) or "command"
        found.append(Finding(each.value, label, "; ".join(notes), (each.span,)))
    spans = (span for each in found for span in each.spans)
    return merged(found), step.sum_of(spans, "what the commands do")


def _decoded(command: str) -> str:
    encoded = _ENCODED.search(command)
    try:
        text = base64.b64decode(encoded[1]).decode("utf-16-le") if encoded else ""
    except ValueError:
        return ""
    return tidy(text) if text.isascii() and tidy(text).isprintable() else ""


def _commands_for(step: Step, topic: str) -> dict[Span, str]:
    names = [name for name, own, _ in bundled("behaviours")["purposes"] if own == topic]
    return {
        span: ", ".join(own)
        for each in step[14].findings
        if (own := [name for name in each.label.split(", ") if name in names])
        for span in each.spans
    }


def privilege_escalation(step: Step) -> Result:
    """Find privilege escalation, including code that runs under a low and then a high account."""
    leads, low = _commands_for(step, "escalation"), None
    for each in step[13].findings:
        accounts = set(each.detail.split(", "))
        if low and (high := accounts & _HIGH):
            leads |= dict.fromkeys(each.spans, f"inferred: from {low} to {min(high)}")
            low = None
        elif not accounts & _HIGH:
            low = min(accounts & _LOW, default=low)
    return _observed(step, "escalation", ["account"], leads)


def evasion(step: Step) -> Result:
    injected = [each for each in step[13].findings if "inside another process" in each.label]
    leads = {span: "hides" for each in injected for span in each.spans}
    return _observed(step, "evasion", ["defence"], leads | _commands_for(step, "evasion"))


def event_sequence(step: Step) -> Result:
    """Order the events by time. An undated one follows the last, unless it opens with "Earlier"."""
    labels: dict[Span, list[str]] = {}
    for each in (finding for task in range(10, 17) for finding in step[task].findings):
        for span in each.spans:
            labels.setdefault(step.sentence(span), []).extend(each.label.split(", "))
    stamps = of_findings(step[3].findings)
    day, now, rank, events = "0001-01-02", datetime.min, 0.0, []
    for place, span in enumerate(sentences(step.report)):
        own = {each.label: each.value for each in reversed(stamps.at(span))}
        if date := own.get("date"):
            day = f"2000{date[1:]}" if date[0] == "-" else f"{date}-01"[:10]
        if date or "time" in own:
            now, rank = _moment(day, own.get("time", "00:00")) or now, place
        else:
            rank = rank - 0.5 if _EARLIER.match(step.report, span.start) else place
        if span in labels:
            when = " ".join(filter(None, [date, own.get("time")]))
            event = Finding(step.text(span), ", ".join(dict.fromkeys(labels[span])), when, (span,))
            events.append((now, rank, event))
    found = [event for *_, event in sorted(events, key=lambda each: each[:2])]
    goal = "Tell these events briefly, in the order in which they stand."
    return found, step.sum([event.value for event in found], goal)


def _moment(day: str, time: str) -> datetime | None:
    """Convert a time to UTC. A time without a zone is taken to be in UTC."""
    try:
        moment = datetime.fromisoformat(f"{day}T{time}")
        return moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())
    except (ValueError, OverflowError):
        return None


def techniques(step: Step) -> Result:
    """Find the technique ids that are stated, and then each other sentence's nearest technique.

    Only the account of the attack is searched, and its events come first.
    """
    report, links = step.report, of_mentions(indicators_in(step.report))
    ids = [at for m in TECHNIQUE.finditer(report) if not links.at(at := Span(*m.span()))]
    stated = merged(
        _technique(step, step.text(at).upper(), STATED, at)
        for at in ids
        if not is_denied(report, at)
    )
    events = dict.fromkeys(span for event in step[17].findings for span in event.spans)
    skipped, inferred = set(map(step.sentence, ids)), []
    # To describe a flaw is not to say that anyone used it.
    skipped |= {
        span
        for span in (sentences(report) if is_a_bulletin(report) else passage_in(report))
        if span not in events
        and not (is_narrative(step.text(span)) or affirmed(pattern("exploit"), report, span))
    }
    # A link of the attackers would have made its sentence an event, so this one is a reference.
    urls = (each.span for each in indicators_in(report) if each.kind in ("url", "domain"))
    skipped |= set(map(step.sentence, urls)) - events.keys()
    for span in events | dict.fromkeys(sentences(report)):
        if span not in skipped and (query := _what_happened(step, span)):
            hits = step.rag(query, "technique", 1, _IN_AN_EVENT if span in events else _ELSEWHERE)
            inferred += [_technique(step, hit.id, INFERRED, span) for hit in hits]
    known = {each.value for each in stated}
    return stated + [each for each in merged(inferred) if each.value not in known], ""


def _what_happened(step: Step, sentence: Span) -> str:
    """Return the words of a sentence that say what the attackers did, if any do."""
    if not tells_of_the_attack(step.report, sentence):
        return ""
    text = without_label(step.text(sentence))
    words = without_indicators(text)
    is_a_list = words != text or part_at(step.report, sentence) is Part.INDICATORS
    return "" if is_a_list and not _is_prose(step, sentence) else without_denials(words)


def _technique(step: Step, id: str, how: str, span: Span) -> Finding:
    for entry in step.map(id, "technique")[:1]:
        how += f" as {id}, which is revoked" if how == STATED and entry.id != id else ""
        return Finding(step.knowledge.current(entry.id), entry.name, how, (span,))
    return Finding(step.knowledge.current(id), id, f"{how}, and not in the knowledge base", (span,))
