"""Tasks 1 to 9: who did it, with what, to whom, when and from where."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from centralized.cyberteam import places
from centralized.cyberteam.cues import pattern
from centralized.cyberteam.facts import Entry
from centralized.cyberteam.findings import Finding, Mention, Span
from centralized.cyberteam.headings import Part
from centralized.cyberteam.indicators import host_of
from centralized.cyberteam.layout import is_a_dateline, part_at
from centralized.cyberteam.overlaps import of_mentions, of_spans
from centralized.cyberteam.prose import affirmed, follow_on, key_of, lead_in
from centralized.cyberteam.references import caution_for, of_the_attackers, planted_files
from centralized.cyberteam.tasks.step import Result, Step, merged
from centralized.cyberteam.times import with_years

_SHORTLIST, _NEAR_THE_BEST = 10, 0.8
_FEW = 3  # groups. What more of them share is no signature of any.
_ROLES = {
    "target": "targeted victims attacked against hit affected compromised breached aimed",
    "infrastructure": "server hosted hosting registered address relay provider",
}
_NO_SECTOR = re.compile(
    r"financial (?:gain|motiv|loss)|social media|removable media|legal (?:action|notice)"
    r"|health check|(?:line|system|admin\w*) utilities|cryptocurrency (?:min|wallet|payment)",
    re.I,
)


def malware(step: Step) -> Result:
    """Find the malware. An actor's name counts only if it is also the software's main name.

    Carbanak is such a name.
    """
    groups, linked = {each.span for each in step.names.find(step.report, "actor")}, []
    for each in step.ner("software"):
        entries = step.knowledge.find(each.value, "software")
        if each.span not in groups or any(key_of(e.name) == key_of(each.value) for e in entries):
            linked.append((each, entries))
    found = _linked(linked)
    return found, step.sum_of((s for each in found for s in each.spans), "the malware that is used")


def signatures(step: Step) -> Result:
    """Find the groups whose known software and techniques are most like those in the report."""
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

    def is_a_signature(id: str) -> bool:
        has_substance = len(shared[id]) >= _FEW or {*shared[id]} & {*groups[id].software}
        return (
            bool(has_substance) and sum({*shared[id]} <= {*own} for own in shared.values()) <= _FEW
        )

    ids = list(filter(is_a_signature, ranked[:_SHORTLIST]))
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
    """Find the times of the activity. The report's own date is not one of them."""
    written, told = step.rex("time"), []
    for each, dated in zip(written, with_years(step.report, written)):
        part = part_at(step.report, each.span)
        if part in (Part.ADVICE, Part.PRODUCTS) or (
            part is Part.PAPERWORK and "date" not in each.kind
        ):
            continue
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
    """Find the stated sponsors and motives, and the sponsors of the actors that are named."""
    report = step.report
    found = [
        Finding(each.value, "sponsor", "stated", (each.span,))
        for span, listed in places.lists_of(report, step.ner("place"))
        if _is_a_sponsor(lead_in(report, span), follow_on(report, span))
        and places.role_of(report, span) == "origin"
        for each in listed
    ]
    found += [Finding(each.value, "motive", "stated", (each.span,)) for each in step.ner("motive")]
    for each in step.ner("actor"):
        for actor in step.map(each.value, "actor"):
            if home := actor.sponsor or actor.country:
                role = "sponsor" if actor.sponsor else "country"
                detail = f"the suspected {role} of {actor.name}"
                found.append(
                    Finding(step.names.canonical(home, "place"), role, detail, (each.span,))
                )
    return merged(found), ""


def _is_a_sponsor(before: str, after: str) -> bool:
    return bool(places.SPONSOR_BEFORE.search(before) or places.SPONSOR_AFTER.match(after))


def geography(step: Step) -> Result:
    """Find each place and its role, from the grammar or else from the words around it."""
    found = []
    for span, listed in places.lists_of(step.report, step.ner("place")):
        role = places.role_of(step.report, span)
        if role is None:
            before, after = lead_in(step.report, span).split(), follow_on(step.report, span).split()
            near = " ".join([*before[-5:], listed[0].value, *after[:4]])
            likeness = step.sim(near, [*_ROLES.values()])
            is_clear = likeness.count(best := max(likeness)) == 1
            role = [*_ROLES][likeness.index(best)] if is_clear else "mentioned"
        found += [Finding(each.value, "place", role, (each.span,)) for each in listed]
    placed = {each.value for each in found if each.detail != "mentioned"}
    return merged(
        replace(each, detail="") if each.detail == "mentioned" and each.value in placed else each
        for each in found
    ), ""


def victims(step: Step) -> Result:
    """Find the sectors in sentences about targets, with any numbers of victims."""
    report, mentions, found = step.report, step.ner("sector"), []
    counts = [each for each in step.rex("count") if part_at(report, each.span) is Part.ACCOUNT]
    numbers, idioms = of_mentions(counts), of_spans(affirmed(_NO_SECTOR, report))
    on_targets = {
        sentence
        for sentence in {step.sentence(each.span) for each in mentions}
        if affirmed(pattern(places.TARGETING), report, sentence)
    }
    for each in mentions:
        before = re.sub(r"[A-Z]\w+\s$", "", lead_in(report, each.span))
        after = follow_on(report, each.span)
        is_no_victim = (
            _is_a_sponsor(before, after)
            or idioms.at(each.span)
            or (places.REPORTS.match(after) and not pattern(places.TARGETING).search(before))
        )
        if step.sentence(each.span) in on_targets and not is_no_victim:
            own = numbers.at(each.span)
            spans = (each.span, *(count.span for count in own))
            found.append(Finding(each.value, "sector", ", ".join(c.value for c in own), spans))
    return merged(found), "; ".join(dict.fromkeys(count.value for count in counts))


def infrastructure(step: Step) -> Result:
    """Find the attackers' addresses, hashes and files, and the services that they abused."""
    report, mentions = step.report, step.rex("indicator")
    taken = of_mentions(mentions)
    found = [
        Finding(each.value, each.kind, caution_for(report, each), (each.span,))
        for each in of_the_attackers(report, mentions)
    ]
    files = [each for each in step.ner("file", anywhere=True) if not taken.at(each.span)]
    others = [*planted_files(report, files), *step.ner("service")]
    found = merged([*found, *(Finding(m.value, m.kind, spans=(m.span,)) for m in others)])
    spans = (span for each in found for span in each.spans)
    return found, step.sum_of(spans, "the attackers' infrastructure")


def actors(step: Step) -> Result:
    """Find the named actors, or else the one that best fits the tools and one other clue."""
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
    sponsors = {each.value for each in step[4].findings if each.label == "sponsor"}

    def is_likely(id: str) -> bool:
        """Require rare tools, a second clue, and no stated sponsor other than the group's."""
        tools = {each.value for each in fits[id].get("software", ())}
        is_rare = sum(tools <= {*group.software} for group in groups.values()) <= _FEW
        is_foreign = sponsors and "sponsor" not in fits[id]
        return bool(tools) and is_rare and len(fits[id]) > 1 and not is_foreign

    fits = {id: own for id, own in fits.items() if is_likely(id)}
    most = max(map(len, fits.values()), default=0)
    if len(best := [id for id in fits if len(fits[id]) == most]) != 1:
        return [], ""
    evidence = fits[best[0]]
    spans = tuple(sorted({s for own in evidence.values() for each in own for s in each.spans}))
    detail = f"not named: inferred from its {', '.join(evidence)}"
    return [Finding(best[0], groups[best[0]].name, detail, spans)], ""


def _fit(step: Step, actor: Entry) -> Iterator[tuple[str, list[Finding]]]:
    canonical = step.names.canonical
    homes = [canonical(home, "place") for home in (actor.sponsor, actor.country)]
    targets = [each for each in step[5].findings if "target" in each.detail]
    for name, findings, known in (
        ("software", step[1].findings, actor.software),
        ("sponsor", step[4].findings, homes),
        ("victims' countries", targets, [canonical(place, "place") for place in actor.victims]),
        ("sectors", step[6].findings, [canonical(sector, "sector") for sector in actor.sectors]),
        ("infrastructure", step[7].findings, actor.indicators),
    ):
        if shared := [each for each in findings if {each.value, host_of(each.value)} & {*known}]:
            yield name, shared


def campaigns(step: Step) -> Result:
    """Find the campaigns that are named, or that share an indicator, or an actor and software."""
    found = _linked([(m, step.map(m.value, "campaign")) for m in step.ner("campaign")])
    known = step.knowledge.of("campaign").values()
    tools: list[tuple[Entry, Span]] = []
    if any({*step[8].values} & {*campaign.actors} for campaign in known):
        tools = [(e, m.span) for m in step.ner("software") for e in step.map(m.value, "software")]
    for campaign in known:
        listed = {*campaign.indicators}
        for each in step[7].findings if listed else ():
            if {each.value, host_of(each.value)} & listed:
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
    """Link mentions to entries. An ambiguous alias prefers those that are also named clearly."""
    certain, found = {entries[0].id for _, entries in mentions if len(entries) == 1}, []
    for (_, name, span), entries in mentions:
        meant = [entry for entry in entries if entry.id in certain] or entries
        detail = f"{name} names {len(meant)} entries" if meant[1:] else ""
        found += [Finding(entry.id, entry.name, detail, (span,)) for entry in meant]
        found += [Finding(name, name, "not in the knowledge base", (span,))] * (not meant)
    return merged(found)
