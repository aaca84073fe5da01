"""Tasks 26 to 30: what to do. All of it is advice in text, and none of it is carried out."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from centralized.cyberteam.cues import fix_of, weaknesses_in
from centralized.cyberteam.findings import Finding, Span
from centralized.cyberteam.indicators import host_of
from centralized.cyberteam.prose import CODE, places_of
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
    "service": "Review traffic to {}.",
}


def playbook(step: Step) -> Result:
    """Mitigations by the techniques that they cover. Retrieval breaks ties and fills gaps, and a
    severe vulnerability puts updating first.
    """
    known, seen = step.knowledge.of("mitigation"), step[18].findings
    covered = {
        id: [each for each in seen if {each.value, each.value[:5]} & {*entry.techniques}]
        for id, entry in known.items()
    }
    scores = defaultdict(float, {id: float(len(own)) for id, own in covered.items() if own})
    bare = [each for each in seen if not any(each in own for own in covered.values())]
    hits = step.rag(" ".join(each.label for each in bare or seen), "mitigation", least=0.1)
    for rank, hit in enumerate(hits, 2):
        if bare or hit.id in scores:
            scores[hit.id] += 1 / rank
    rating = next((each.label for each in step[25].findings), "")
    if rating and _UPDATE in known:
        scores[_UPDATE] += len(seen) + 1 if rating in _URGENCY else 1
    found = []
    for id in sorted(scores, key=lambda id: (-scores[id], id))[:_MOST]:
        reasons = [f"mitigates {', '.join(e.value for e in covered[id])}"] if covered[id] else []
        spans = [span for each in covered[id] for span in each.spans]
        if id == _UPDATE and rating:
            reasons.insert(0, f"the vulnerability is rated {rating}")
            spans += step[25].spans
        detail = "; ".join(reasons) or "related by its description"
        found.append(Finding(id, known[id].name, detail, tuple(sorted({*spans})) or step[18].spans))
    steps = [f"{_URGENCY[rating]}."] if found and rating in _URGENCY else []
    steps += [f"{each.label}: {each.detail}." for each in found[:5]]
    return found, step.sum(steps, "Write these steps as a short response plan.")


def controls(step: Step) -> Result:
    """A block for each indicator, and the settings that carry out the playbook."""
    found = [
        Finding(_BLOCKS[each.label].format(each.value), "indicator", spans=each.spans)
        for each in step[7].findings
        if each.label in _BLOCKS and not _is_local(host_of(each.value))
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


def _is_local(host: str) -> bool:
    """A victim's own address is no thing to block."""
    return bool(re.fullmatch(r"(?:0|10|127|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.[\d.]+", host))


def patch(step: Step) -> Result:
    """A diff where the report quotes code that a rule can mend, and else the fix's pattern."""
    if not step[25].findings:
        return [], ""
    flaw, named = _flaw(step), weaknesses_in(step.report)[:3]
    retrieved = [(hit.id, [*step[25].spans]) for hit in step.rag(flaw, "fix", 1, _LIKE_A_FIX)]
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


def _flaw(step: Step) -> str:
    return " ".join(map(step.text, sorted(set(map(step.sentence, step[25].spans)))))[:2000]


def _cves(step: Step) -> list[tuple[str, Span]]:
    return [(cve_id(match[0]), Span(*match.span())) for match in CVE.finditer(step.report)]


def patch_tools(step: Step) -> Result:
    """By the platforms named where the flaw is described, or in its advisory."""
    if not step[25].findings:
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
    """Of the CVEs that are named, of those of its campaigns, or else of flaws that read alike."""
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
