"""Tasks 19 to 25: how severe the vulnerability is."""

from centralized.cyberteam.cues import pattern, weaknesses_in
from centralized.cyberteam.findings import Finding, Span
from centralized.cyberteam.prose import affirmed, paragraphs, places_of, sentences
from centralized.cyberteam.severity import (
    METRICS,
    VECTOR,
    fields_in,
    metrics_of,
    rating_of,
    score_of,
    vector_of,
)
from centralized.cyberteam.stix import CVE
from centralized.cyberteam.tasks.step import Result, Step

_FLAW = r"\b(vulnerabilit\w+|vulnerable|flaws?|zero-day|security (bug|hole|issue))\b"
_PARAGRAPH = 12  # sentences. Of a longer one, only those from each cue on are read.
_EXPLOITATION = {"T1068", "T1190", "T1203", "T1210", "T1211", "T1212"}


def _passage(step: Step) -> list[Span]:
    """The sentences of the paragraphs that name a flaw, or else those in which one is exploited."""
    report = step.report
    cues = [*affirmed(CVE, report), *affirmed(pattern(_FLAW), report), *affirmed(VECTOR, report)]
    cues += [span for _, spans in weaknesses_in(report) for span in spans]
    found: list[Span] = []
    for paragraph in (each for each in paragraphs(report) if any(map(each.meets, cues))):
        own = [span for span in sentences(report) if span.meets(paragraph)]
        near = {n + k for n, span in enumerate(own) if any(map(span.meets, cues)) for k in range(3)}
        found += [span for n, span in enumerate(own) if n in near or len(own) <= _PARAGRAPH]
    if found:
        return sorted(set(found))
    spans = (span for f in step[18].findings if f.value in _EXPLOITATION for span in f.spans)
    return sorted({s for s in map(step.sentence, spans) if affirmed(pattern("exploit"), report, s)})


def classify(task: int, step: Step) -> Result:
    """A vector that the report states is taken as it is; of several, the most severe."""
    report, keys = step.report, metrics_of(task)
    stated = [(f, Span(*m.span())) for m in VECTOR.finditer(report) if (f := fields_in(m[0]))]
    if stated:
        fields, span = max(stated, key=lambda each: score_of(vector_of(each[0])))
        return [_finding(key, fields[key], "stated", (span,)) for key in keys], ""
    if not (passage := _passage(step)):
        return [], ""
    brief = step.sum_of(passage, "who can exploit the vulnerability, how, and with what impact,")
    context = " ".join(map(step.text, passage))
    if names := [each.label for each in step[18].findings if each.value in _EXPLOITATION]:
        context += f"\nTechniques: {', '.join(names)}"
    found = []
    for key in keys:
        letter, cues = step.cls(brief, key, context)
        spans = {
            s
            for cue in cues
            for s in places_of(cue.of(brief), report)
            if any(map(s.meets, passage))
        }
        if letter:
            how = "" if spans else "from the passage as a whole"
            found.append(_finding(key, letter, how, tuple(sorted(spans) or passage)))
    return found, brief


def _finding(key: str, letter: str, how: str, spans: tuple[Span, ...]) -> Finding:
    metric = METRICS[key]
    return Finding(f"{key}:{letter}", f"{metric.name}: {metric.label_of(letter)}", how, spans)


def severity(step: Step) -> Result:
    """There is no score unless all eight metrics have an answer."""
    findings = [finding for task in range(19, 25) for finding in step[task].findings]
    fields = fields_in("/".join(finding.value for finding in findings))
    if fields is None or (score := step.math(fields)) is None:
        return [], ""
    reasons = [f"{METRICS[key].name}: {METRICS[key].label_of(fields[key])}." for key in METRICS]
    spans = tuple(sorted({span for finding in findings for span in finding.spans}))
    found = Finding(f"{score:.1f}", rating_of(score), vector_of(fields), spans)
    return [found], step.sum(reasons, f"Say in a sentence why the score is {score:.1f}.")
