"""Tasks 10 to 18: what the attackers did, in which order, and what ATT&CK calls it."""

import base64
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.cues import Topic, pattern
from centralized.cyberteam.findings import Finding, Span
from centralized.cyberteam.labelled import TECHNIQUE
from centralized.cyberteam.prose import WORD, is_denied, sentences, tidy
from centralized.cyberteam.tasks.step import Result, Step, inside, merged

# The least cosine for a technique: in a sentence that holds an event, and in any other.
_IN_AN_EVENT, _ELSEWHERE = 0.15, 0.25
_ENCODED = re.compile(r"\s-e(?:c|n\w*)?\s+([A-Za-z0-9+/]{8,}={0,2})", re.I)
_EARLIER = re.compile(r"(?:Before (?:that|this)|Earlier|Previously|Beforehand)\b")
_HIGH, _LOW = (
    {"SYSTEM", "root", "Administrator", "Domain Admin"},
    {"Standard user", "Service account"},
)


def _observed(
    step: Step,
    name: str,
    kinds: Iterable[str],
    leads: Mapping[Span, str],
    related: Iterable[Finding] = (),
) -> Result:
    """A finding for each sentence on a topic, or that an earlier task leads to."""
    topic = Topic.named(name)
    labels = {span: topic.shown_in(step.report, span) for span in step.spa(topic)}
    for span, label in leads.items():
        labels.setdefault(step.sentence(span), []).append(label)
    mentions, related, found = step.ner(*kinds) if labels else [], list(related), []
    for span, own in sorted(labels.items()):
        things = [each.value for each in mentions if each.span.meets(span)]
        things += [_title(each) for each in inside(related, span)]
        label, detail = (", ".join(dict.fromkeys(words)) for words in (own or [name], things))
        found.append(Finding(step.text(span), label, detail, (span,)))
    return found, step.sum_of(labels, f"what it says about {topic.about}")


def _title(finding: Finding) -> str:
    return finding.label if re.fullmatch(r"S\d{4}", finding.value) else finding.value


def _with_files_or_hosts(step: Step, files: bool) -> list[Finding]:
    return [each for each in step[7].findings if (each.label == "hash") == files]


def _in_prose(step: Step, findings: Iterable[Finding], label: str) -> dict[Span, str]:
    """A bare list of indicators tells of no behaviour."""
    spans = (span for each in findings for span in each.spans)
    rests = {s: step.text(step.sentence(s)).replace(step.text(s), "") for s in spans}
    return {span: label for span, rest in rests.items() if len(WORD.findall(rest)) >= 4}


def file_activity(step: Step) -> Result:
    hashes = _with_files_or_hosts(step, True)
    leads = _in_prose(step, hashes, "identifies a file")
    return _observed(step, "file", ["file"], leads, [*step[1].findings, *hashes])


def network_behaviour(step: Step) -> Result:
    hosts = [each for each in _with_files_or_hosts(step, False) if each.label != "email"]
    leads = _in_prose(step, hosts, "uses infrastructure")
    return _observed(step, "network", ["protocol", "port"], leads, [*step[1].findings, *hosts])


def credential_access(step: Step) -> Result:
    """Also where software is named that the knowledge base knows only for stealing credentials."""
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
    """What each does is read from its words. An encoded one is decoded, as text."""
    told, found = [*step.spa(Topic.named("command")), *step[13].spans], []
    for each in step.ner("command"):
        decoded = _decoded(each.value)
        purposes = [
            name
            for name, _, cue in bundled("behaviours")["purposes"]
            if pattern(cue).search(f"{each.value} {decoded}")
        ]
        notes = [f"decodes to: {decoded}"] if decoded else []
        notes += [] if any(map(each.span.meets, told)) else ["listed, and not said to have run"]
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
    """Also where code runs under a high account after it ran under a low one."""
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
    """By time. A sentence without one follows the one before it, unless it opens with "Earlier"."""
    labels: dict[Span, list[str]] = {}
    for each in (finding for task in range(10, 17) for finding in step[task].findings):
        for span in each.spans:
            labels.setdefault(step.sentence(span), []).extend(each.label.split(", "))
    stamps = sorted((s, each.label, each.value) for each in step[3].findings for s in each.spans)
    day, now, rank, events = "0001-01-02", datetime.min, 0.0, []
    for place, span in enumerate(sentences(step.report)):
        own = {kind: value for at, kind, value in reversed(stamps) if at.meets(span)}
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
    """In UTC, which a time without a zone is taken to be in."""
    try:
        moment = datetime.fromisoformat(f"{day}T{time}")
        return moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())
    except (ValueError, OverflowError):
        return None


def techniques(step: Step) -> Result:
    """The ids that each sentence states, or else its nearest technique. Events come first."""
    events, found = [span for event in step[17].findings for span in event.spans], []
    for span in dict.fromkeys([*events, *sentences(step.report)]):
        ids = [Span(*match.span()) for match in TECHNIQUE.finditer(step.report, *span)]
        stated = [at for at in ids if not is_denied(step.report, at)]
        found += [_technique(step, step.text(at).upper(), "stated", at) for at in stated]
        is_event = span in events
        if not ids and (is_event or not _is_a_denial(step, span)):
            hits = step.rag(
                step.text(span), "technique", 1, _IN_AN_EVENT if is_event else _ELSEWHERE
            )
            found += [_technique(step, hit.id, "", span) for hit in hits]
    return merged(found), ""


def _is_a_denial(step: Step, sentence: Span) -> bool:
    opening = r"(?:No|None|Nothing|(?:We|There) (?:\w+ )?no|We did not)\b"
    return bool(re.match(opening, step.text(sentence)))


def _technique(step: Step, id: str, how: str, span: Span) -> Finding:
    found = Finding(id, id, "not in the knowledge base", (span,))
    for entry in step.map(id, "technique")[:1]:
        how = f"{how} as {id}, which is revoked" if how and entry.id != id else how
        found = replace(found, value=entry.id, label=entry.name, detail=how)
    return replace(found, value=step.knowledge.current(found.value))
