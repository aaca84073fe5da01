"""Tasks 26 to 30: what to do. All of it is advice in text, and none of it is carried out."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from centralized.cyberteam.cues import fix_of, weaknesses_in
from centralized.cyberteam.findings import ESTIMATED, INFERRED, Finding, Span
from centralized.cyberteam.flaws import passage_in, tells_of_harm
from centralized.cyberteam.overlaps import of_spans
from centralized.cyberteam.prose import CODE, places_of
from centralized.cyberteam.references import INTERNAL
from centralized.cyberteam.stix import CVE, cve_id
from centralized.cyberteam.tasks.step import Result, Step, merged

_MOST = 10
_UPDATE = "M1051"  # Update Software
_URGENCY = {"Critical": "Act at once", "High": "Act within days"}
_LIKE_AN_ADVISORY, _LIKE_A_FIX = 0.3, 0.2  # the least cosines
_BLOCKS = {
    "url": "Block {} at the proxy.",
    "domain": "Block {} at the DNS resolver.",
    "ip": "Block {} at the firewall.",
    "email": "Block mail from {}.",
    "hash": "Block the file {} on endpoints.",
    "file": "Search hosts for the file {}.",
    "service": "Review traffic to {}.",
}


def playbook(step: Step) -> Result:
    """Rank the mitigations by the techniques that they cover.

    Retrieval breaks ties and fills gaps. A severe vulnerability, or a CVE without a score, puts
    updating first.
    """
    known, seen = step.knowledge.of("mitigation"), step[18].findings
    covered = {
        id: [each for each in seen if {each.value, each.value[:5]} & {*entry.techniques}]
        for id, entry in known.items()
    }
    scores = defaultdict(float, {id: float(len(own)) for id, own in covered.items() if own})
    mitigated = {each.value for own in covered.values() for each in own}
    bare = [each for each in seen if each.value not in mitigated]
    hits = step.rag(" ".join(each.label for each in bare or seen), "mitigation", least=0.1)
    for rank, hit in enumerate(hits, 2):
        if bare or hit.id in scores:
            scores[hit.id] += 1 / rank
    rating = next((each.label for each in step[25].findings), "")
    basis = f" ({ESTIMATED})" * any(ESTIMATED in each.detail for each in step[25].findings)
    if (flaw := _flaw_spans(step)) or rating:
        is_urgent = rating in _URGENCY if rating else bool(_cves(step))
        scores |= (
            {_UPDATE: scores.get(_UPDATE, 0) + 1 + is_urgent * len(seen)}
            if _UPDATE in known
            else {}
        )
    found = []
    for id in sorted(scores, key=lambda id: (-scores[id], id))[:_MOST]:
        ids = [e.value + f" ({INFERRED})" * e.detail.startswith(INFERRED) for e in covered[id]]
        reasons = [f"mitigates {', '.join(ids)}"] if ids else []
        spans = [span for each in covered[id] for span in each.spans]
        if id == _UPDATE and (flaw or rating):
            rated = f"the vulnerability is rated {rating}{basis}"
            reasons.insert(0, rated if rating else "a vulnerability is described")
            spans += step[25].spans or flaw
        detail = "; ".join(reasons) or "related by its description"
        found.append(Finding(id, known[id].name, detail, tuple(sorted({*spans})) or step[18].spans))
    steps = [f"{_URGENCY[rating]}."] if found and rating in _URGENCY else []
    steps += [f"{each.label}: {each.detail}." for each in found[:5]]
    return found, step.sum(steps, "Write these steps as a short response plan.")


def controls(step: Step) -> Result:
    """Recommend blocking each indicator, and the settings that implement the playbook."""
    found = [
        Finding(action.format(each.value), "indicator", each.detail, each.spans)
        for each in step[7].findings
        if each.label in _BLOCKS and each.detail != INTERNAL
        # A host that others use too is reviewed, and not blocked.
        for action in [_BLOCKS["service" if each.detail else each.label]]
    ]
    known = step.knowledge.of("control")
    for each in step[26].findings[:5]:
        linked = [id for id, control in known.items() if each.value in control.mitigations]
        for id in linked or [hit.id for hit in step.rag(each.label, "control", 1, 0.2)]:
            found.append(
                Finding(known[id].description, known[id].name, f"for {each.value}", each.spans)
            )
    found = merged(found)
    return found, step.sum([each.value for each in found], "Summarise these changes to controls.")


def patch(step: Step) -> Result:
    """Suggest a diff if a rule can fix the quoted code, and otherwise the pattern of the fix."""
    if not (passage := _flaw_spans(step)) and not step[25].findings:
        return [], ""
    flaw, described = _flaw(step), of_spans(passage)
    named = [each for each in weaknesses_in(step.report) if any(map(described.at, each[1]))][:3]
    hits = step.rag(flaw, "fix", 1, _LIKE_A_FIX) if tells_of_harm(flaw) else []
    retrieved = [(hit.id, passage) for hit in hits]
    found = []
    for id, spans in named or retrieved:
        fix, mended = step.knowledge.of("fix")[id], dict(_mended(step.report, id))
        draft = "\n".join(mended.values()) or fix.action
        code = "".join(f"\nThe code:\n{each[0]}" for each in CODE.finditer(step.report))[:2000]
        goal = (
            f"Make this draft into a patch. {fix.description} Reply with code only.\n{flaw}{code}"
        )
        kind = "a diff of the quoted code" if mended else "a pattern to adapt"
        detail = f"{fix.description} Drafted from {kind}, and not run."
        found.append(
            Finding(step.sum([draft], goal), f"{id} {fix.name}", detail, (*spans, *mended))
        )
    return found, ""


def _mended(report: str, id: str) -> Iterator[tuple[Span, str]]:
    rules: Any = fix_of(id).get("rewrites", ())
    for code in CODE.finditer(report):
        before = after = code[1] or code[2]
        for unsafe, safe in rules:
            after = re.sub(unsafe, safe, after)
        if after != before:
            lines = difflib.unified_diff(
                before.splitlines(), after.splitlines(), "a", "b", lineterm=""
            )
            yield Span(*code.span(code.lastindex or 0)), "\n".join(lines)


def _flaw_spans(step: Step) -> list[Span]:
    return sorted({*passage_in(step.report), *map(step.sentence, step[25].spans)})


def _flaw(step: Step) -> str:
    return " ".join(map(step.text, _flaw_spans(step)))[:2000]


def _cves(step: Step) -> list[tuple[str, Span]]:
    return [(cve_id(match[0]), Span(*match.span())) for match in CVE.finditer(step.report)]


def patch_tools(step: Step) -> Result:
    """Suggest tools for the platforms that the flaw's description or its advisory names."""
    if not _flaw_spans(step):
        return [], ""
    advisories, tools = step.knowledge.of("advisory"), step.knowledge.of("tool")
    listed = [(advisories[id].description, span) for id, span in _cves(step) if id in advisories]
    about = " ".join([_flaw(step), *(text for text, _ in listed)])
    found = []
    for hit in step.rag(about, "tool"):
        platforms = [word for word in tools[hit.id].description.split() if places_of(word, about)]
        spans = [span for word in platforms for span in places_of(word, step.report)]
        if platforms:
            detail = f"updates {', '.join(platforms)}"
            evidence = tuple(spans or (span for _, span in listed))
            found.append(Finding(hit.id, tools[hit.id].name, detail, evidence))
    lines = [f"{each.label} {each.detail}." for each in found]
    return found, step.sum(lines, "Say in a sentence which tool should apply the patch.")


def advisories(step: Step) -> Result:
    """Find advisories for the named CVEs and the campaigns' CVEs, or else for similar flaws."""
    known = step.knowledge.of("advisory")
    leads: list[tuple[str, str, tuple[Span, ...]]] = [
        (id, "named", (span,)) for id, span in _cves(step)
    ]
    is_named = bool(leads)
    for each in step[9].findings:
        campaign = step.knowledge.of("campaign").get(each.value)
        leads += (
            [(id, f"exploited in {each.label}", each.spans) for id in campaign.cves]
            if campaign
            else []
        )
    if step[25].findings and not is_named:
        hits = step.rag(_flaw(step), "advisory", least=_LIKE_AN_ADVISORY)
        leads += [(hit.id, "reads alike, and may be another flaw", step[25].spans) for hit in hits]
    found = []
    for each in merged(Finding(id, "", how, spans) for id, how, spans in leads):
        entry = known.get(each.value)
        about = [entry.action, *entry.links] if entry else ["It is not in the knowledge base."]
        detail = " ".join([f"{each.detail}.", *about])
        found.append(Finding(each.value, entry.name if entry else each.value, detail, each.spans))
    lines = [f"{id}: {known[id].action}" for id in (each.value for each in found) if id in known]
    return found, step.sum(lines, "Summarise what these advisories ask for.")
