"""Tasks 1 to 9: who did it, with what, to whom, when and from where."""

import re
from collections.abc import Iterator, Sequence

from centralized.cyberteam.cues import pattern
from centralized.cyberteam.findings import Finding, Mention, Span
from centralized.cyberteam.indicators import host_of
from centralized.cyberteam.knowledge import Entry
from centralized.cyberteam.paperwork import is_a_dateline, is_a_reference
from centralized.cyberteam.prose import affirmed, key_of, lead_in
from centralized.cyberteam.tasks.step import Result, Step, merged
from centralized.cyberteam.times import with_years

_SHORTLIST, _NEAR_THE_BEST = 10, 0.8
_ROLES = {
    "target": "targeted victims attacked against hit affected compromised breached aimed",
    "origin": "actor group sponsored backed speaking originates based attributed linked behalf",
    "infrastructure": "server hosted hosting registered address relay provider",
}
_TARGETING = (
    r"\b(target\w*|victims?|attack(s|ed)|against|hit|affect\w+|compromis\w+|breach\w*|aimed"
    r"|infect\w+|intrusions?|struck|sent to|focus\w*|stole from|spie[sd] on)\b"
)
_SPONSOR_BEFORE = re.compile(
    r"\b(?:(?:sponsored|backed|funded|directed)\sby|behalf\sof|(?:attributed|linked|tied)\sto"
    r"|(?:affiliated|aligned)\swith|works\sfor)\s(?:the\s)?(?:government\sof\s)?$",
    re.I,
)
_SPONSOR_AFTER = re.compile(
    r"(?:\s(?:state|government))?[\s-](?:sponsored|backed|linked|nexus|aligned|affiliated)\b"
    r"|(?:'s)?\s(?:military\s)?(?:intelligence|state\sactor)",
    re.I,
)


def malware(step: Step) -> Result:
    """An actor's name counts only if it is the software's first name too, as Carbanak is."""
    groups, linked = {each.span for each in step.names.find(step.report, "actor")}, []
    for each in step.ner("software"):
        entries = step.knowledge.find(each.value, "software")
        if each.span not in groups or any(key_of(e.name) == key_of(each.value) for e in entries):
            linked.append((each, entries))
    found = _linked(linked)
    return found, step.sum_of((s for each in found for s in each.spans), "the malware that is used")


def signatures(step: Step) -> Result:
    """The groups whose known software and techniques are most like those that are named."""
    knowledge = step.knowledge
    seen = {each.value: each.spans for each in step[1].findings}
    for each in step.ner("technique"):
        seen |= {entry.id: (each.span,) for entry in knowledge.find(each.value, "technique")}

    def named(ids: list[str]) -> str:
        return ", ".join(
            knowledge.name_of(knowledge.name_of(i, "software"), "technique") for i in ids
        )

    groups = knowledge.of("actor")
    shared = {id: [i for i in seen if i in g.software + g.techniques] for id, g in groups.items()}
    rarity = {i: 1 / n for i in seen if (n := sum(i in own for own in shared.values()))}
    ranked = sorted(
        filter(shared.get, shared), key=lambda id: -sum(map(rarity.__getitem__, shared[id]))
    )
    ids = ranked[:_SHORTLIST]
    # A group's hundred other techniques would drown the comparison.
    known = [named([*dict.fromkeys([*groups[id].software, *shared[id]])]) for id in ids]
    likeness = dict(zip(ids, step.sim(named([*seen]), known)))
    scores = {id: likeness[id] * sum(map(rarity.__getitem__, shared[id])) for id in ids}
    least = _NEAR_THE_BEST * max(scores.values(), default=0)
    best = sorted((id for id in ids if 0 < scores[id] >= least), key=lambda id: -scores[id])[:3]
    return [
        Finding(
            id,
            groups[id].name,
            f"also uses {named(shared[id])}",
            tuple(span for each in shared[id] for span in seen[each]),
        )
        for id in best
    ], ""


def times(step: Step) -> Result:
    """The report's own date is no date of the activity."""
    written, told = step.rex("time"), []
    for each, dated in zip(written, with_years(step.report, written)):
        label = "publication" if is_a_dateline(step.report, each.span) else each.kind
        detail = "" if dated == each else "its year is inferred"
        told.append(Finding(dated.value, label, detail, (each.span,)))
    # Datelines go last, so that a day that is also told of keeps the label of a date.
    found = merged(sorted(told, key=lambda each: each.label == "publication"))

    def of(kind: str) -> list[str]:
        return sorted(each.value for each in found if each.label == kind)

    dates = [date for date in of("date") if not date.startswith("-")]
    parts = [
        f"Active from {dates[0]} to {dates[-1]}." if dates[1:] else "",
        f"Active on {dates[0]}." if len(dates) == 1 else "",
        f"Times of day: {', '.join(of('time'))}." if of("time") else "",
        f"Recurs {', '.join(of('rhythm'))}." if of("rhythm") else "",
    ]
    return found, " ".join(filter(None, parts))


def affiliations(step: Step) -> Result:
    """Sponsors and motives that the report states, and the sponsors of the actors that it names."""
    report = step.report
    found = [
        Finding(each.value, "sponsor", "stated", (each.span,))
        for each in step.ner("place")
        if _SPONSOR_BEFORE.search(lead_in(report, each.span))
        or _SPONSOR_AFTER.match(report, each.span.end)
    ]
    found += [Finding(each.value, "motive", "stated", (each.span,)) for each in step.ner("motive")]
    for each in step.ner("actor"):
        for actor in step.map(each.value, "actor"):
            if home := actor.sponsor or actor.country:
                role = "sponsor" if actor.sponsor else "country"
                detail = f"the suspected {role} of {actor.name}"
                found.append(Finding(step.names.usual(home, "place"), role, detail, (each.span,)))
    return merged(found), ""


def geography(step: Step) -> Result:
    """Each place, with the role that the words around it are most like."""
    found = []
    for each in step.ner("place"):
        sentence, role = step.sentence(each.span), "mentioned"
        before = lead_in(step.report, each.span).split()
        after = step.report[each.span.end : min(sentence.end, each.span.end + 40)].split()
        for near in ([*before[-3:], *after[:2]], [*before[-8:], *after], before):
            likeness = step.sim(" ".join([*near, each.value]), [*_ROLES.values()])
            if likeness.count(best := max(likeness)) == 1:
                role = [*_ROLES][likeness.index(best)]
                break
        found.append(Finding(each.value, "place", role, (each.span,)))
    return merged(found), ""


def victims(step: Step) -> Result:
    """The sectors in sentences about targets, with any numbers of victims."""
    counts, found = step.rex("count"), []
    for each in step.ner("sector"):
        sentence = step.sentence(each.span)
        is_sponsor = _SPONSOR_AFTER.match(step.report, each.span.end) or _SPONSOR_BEFORE.search(
            re.sub(r"[A-Z]\w+\s$", "", lead_in(step.report, each.span))
        )
        if affirmed(pattern(_TARGETING), step.report, sentence) and not is_sponsor:
            own = [count for count in counts if count.span.meets(each.span)]
            spans = (each.span, *(count.span for count in own))
            found.append(Finding(each.value, "sector", ", ".join(c.value for c in own), spans))
    return merged(found), "; ".join(dict.fromkeys(count.value for count in counts))


def infrastructure(step: Step) -> Result:
    mentions = step.rex("indicator")
    taken = [each.span for each in mentions]
    mentions = [each for each in mentions if not is_a_reference(step.report, each)]
    mentions = mentions + [m for m in step.ner("service") if not any(map(m.span.meets, taken))]
    found = merged(Finding(each.value, each.kind, spans=(each.span,)) for each in mentions)
    return found, step.sum_of((each.span for each in mentions), "the attackers' infrastructure")


def actors(step: Step) -> Result:
    """Those that are named. If none is, the one whose tools and one more thing fit the best."""
    if named := _linked([(m, step.map(m.value, "actor")) for m in step.ner("actor")]):
        return named, ""
    profile = " ".join(
        each.value if n > 3 else each.label for n in (1, 4, 5, 6, 7) for each in step[n].findings
    )
    retrieved = [hit.id for hit in step.rag(f"{profile} {step[3].summary}", "actor")]
    groups = step.knowledge.of("actor")
    fits = {
        id: dict(_fit(step, groups[id])) for id in [*step[2].values, *retrieved] if id in groups
    }
    fits = {id: own for id, own in fits.items() if "software" in own and len(own) > 1}
    most = max(map(len, fits.values()), default=0)
    if len(best := [id for id in fits if len(fits[id]) == most]) != 1:
        return [], ""
    evidence = fits[best[0]]
    spans = tuple(sorted({s for own in evidence.values() for each in own for s in each.spans}))
    detail = f"not named: inferred from its {', '.join(evidence)}"
    return [Finding(best[0], groups[best[0]].name, detail, spans)], ""


def _fit(step: Step, actor: Entry) -> Iterator[tuple[str, list[Finding]]]:
    usual = step.names.usual
    targets = [each for each in step[5].findings if "target" in each.detail]
    for name, findings, known in (
        ("software", step[1].findings, actor.software),
        ("sponsor", step[4].findings, [usual(h, "place") for h in (actor.sponsor, actor.country)]),
        ("victims' countries", targets, [usual(place, "place") for place in actor.victims]),
        ("sectors", step[6].findings, [usual(sector, "sector") for sector in actor.sectors]),
        ("infrastructure", step[7].findings, actor.indicators),
    ):
        if shared := [each for each in findings if {each.value, host_of(each.value)} & {*known}]:
            yield name, shared


def campaigns(step: Step) -> Result:
    """Those that are named, that share an indicator, or that share an actor and software."""
    found = _linked([(m, step.map(m.value, "campaign")) for m in step.ner("campaign")])
    known = step.knowledge.of("campaign").values()
    tools: list[tuple[Entry, Span]] = []
    if any({*step[8].values} & {*campaign.actors} for campaign in known):
        tools = [(e, m.span) for m in step.ner("software") for e in step.map(m.value, "software")]
    for campaign in known:
        for each in step[7].findings:
            if {each.value, host_of(each.value)} & {*campaign.indicators}:
                detail = f"shares {host_of(each.value)}"
                found.append(Finding(campaign.id, campaign.name, detail, each.spans))
        if {*step[8].values} & {*campaign.actors}:
            found += [
                Finding(campaign.id, campaign.name, f"shares the actor and {tool.name}", (span,))
                for tool, span in tools
                if tool.id in campaign.software
            ]
    return merged(found), ""


def _linked(mentions: Sequence[tuple[Mention, list[Entry]]]) -> list[Finding]:
    """An alias of several entries stands for those that the report also names beyond doubt."""
    certain, found = {entries[0].id for _, entries in mentions if len(entries) == 1}, []
    for (_, name, span), entries in mentions:
        meant = [entry for entry in entries if entry.id in certain] or entries
        detail = f"{name} names {len(meant)} entries" if meant[1:] else ""
        found += [Finding(entry.id, entry.name, detail, (span,)) for entry in meant]
        found += [Finding(name, name, "not in the knowledge base", (span,))] * (not meant)
    return merged(found)
