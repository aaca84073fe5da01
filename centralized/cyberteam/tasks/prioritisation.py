"""Tasks 19 to 25: how severe the vulnerability is."""

from centralized.cyberteam.cues import pattern
from centralized.cyberteam.findings import (
    ASSUMED,
    ESTIMATED,
    GIVEN,
    INFERRED,
    STATED,
    Finding,
    Span,
)
from centralized.cyberteam.flaws import cue_for, passage_in, ratings_in, worst_flaw
from centralized.cyberteam.prose import affirmed, places_of
from centralized.cyberteam.severity import METRICS, fields_in, metrics_of, rating_of, vector_of
from centralized.cyberteam.statements import worst_stated
from centralized.cyberteam.tasks.step import Result, Step

_EXPLOITATION = {"T1068", "T1190", "T1203", "T1210", "T1211", "T1212"}


def _passage(step: Step) -> list[Span]:
    """Return the sentences on the worst flaw, or else those in which one is exploited."""
    report = step.report
    if found := passage_in(report):
        return worst_flaw(report, found)
    spans = (span for f in step[18].findings if f.value in _EXPLOITATION for span in f.spans)
    return sorted(
        {s for s in set(map(step.sentence, spans)) if affirmed(pattern("exploit"), report, s)}
    )


def classify(task: int, step: Step) -> Result:
    """A metric is stated by a vector, inferred from words on it, or else assumed.

    Nothing is assumed beside a stated score, which the assumption could contradict.
    """
    report, keys = step.report, metrics_of(task)
    if (stated := worst_stated(report)) and stated.vector:
        how = STATED if stated.version == 3 else f"{INFERRED} from a CVSS {stated.version} vector"
        fields = stated.fields
        return [_finding(k, fields[k], how, (stated.span,)) for k in keys if k in fields], ""
    if not (passage := _passage(step)):
        return [], ""
    brief = step.sum_of(passage, "who can exploit the vulnerability, how, and with what impact,")
    context = words = " ".join(map(step.text, passage))
    if names := [each.label for each in step[18].findings if each.value in _EXPLOITATION]:
        context += f"\nTechniques: {', '.join(names)}"
    found = []
    for key in keys:
        letter, cues = step.cls(brief, key, context)
        is_said = (cue := cue_for(words, key)) and cue[0] == letter
        phrases = {each.of(brief) for each in cues}
        spans = {
            Span(start + sentence.start, end + sentence.start)
            for sentence in passage
            for phrase in phrases
            for start, end in places_of(phrase, sentence.of(report))
        }
        if letter and (is_said or not stated):
            how = INFERRED if is_said else ASSUMED
            found.append(_finding(key, letter, how, tuple(sorted(spans) or passage)))
    return found, brief


def _finding(key: str, letter: str, how: str, spans: tuple[Span, ...]) -> Finding:
    metric = METRICS[key]
    return Finding(f"{key}:{letter}", f"{metric.name}: {metric.label_of(letter)}", how, spans)


def severity(step: Step) -> Result:
    """The stated score, or else an estimate if all eight metrics have an answer.

    An estimate is withheld if it contradicts a severity that the report states in words.
    """
    findings = [finding for task in range(19, 25) for finding in step[task].findings]
    fields = fields_in("/".join(finding.value for finding in findings))
    bases, stated = {finding.detail for finding in findings}, worst_stated(step.report)
    if stated and not (fields and (GIVEN in bases or (stated.vector and stated.version == 3))):
        detail = f"{stated.vector} ({STATED})" if stated.vector else STATED
        found = Finding(f"{stated.score:.1f}", stated.rating, detail, (stated.span,))
        return [found], f"The report gives a score of {found.value}."
    if fields is None or (score := step.math(fields)) is None:
        return [], ""
    assumed = [each.value.partition(":")[0] for each in findings if each.detail == ASSUMED]
    rated = ratings_in(step.report)
    if assumed and GIVEN not in bases and rated and rating_of(score) not in rated:
        return [], ""
    how = next(iter(bases)) if bases in ({STATED}, {GIVEN}) else ESTIMATED
    how += f"; {', '.join(assumed)} {ASSUMED}" if assumed else ""
    reasons = [
        f"{metric.name}: {metric.label_of(fields[key])}{f' ({ASSUMED})' * (key in assumed)}."
        for key, metric in METRICS.items()
    ]
    spans = tuple(sorted({span for finding in findings for span in finding.spans}))
    found = Finding(f"{score:.1f}", rating_of(score), f"{vector_of(fields)} ({how})", spans)
    return [found], step.sum(reasons, f"Say in a sentence why the score is {score:.1f}.")
