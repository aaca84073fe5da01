"""Reads ATT&CK's STIX 2.0 and 2.1 bundles: enterprise, mobile and ICS."""

import re
from collections import defaultdict
from typing import Any

from centralized.cyberteam.facts import Entry, Example, Facts
from centralized.cyberteam.prose import tidy

_KINDS = {
    "attack-pattern": "technique",
    "course-of-action": "mitigation",
    "malware": "software",
    "tool": "software",
    "intrusion-set": "actor",
    "campaign": "campaign",
}
_LINKS = {
    ("uses", "technique"): "techniques",
    ("mitigates", "technique"): "techniques",
    ("uses", "software"): "software",
    ("attributed-to", "actor"): "actors",
}
_SOURCES = ("mitre-attack", "mitre-mobile-attack", "mitre-ics-attack")
CVE = re.compile(r"\bCVE[-\u2010-\u2015]\d{4}[-\u2010-\u2015]\d{4,19}\b", re.I)


def cve_id(written: str) -> str:
    return re.sub(r"\W", "-", written.upper())


def from_stix(objects: list[Any]) -> Facts:
    """Read STIX objects, except deprecated ones. Procedure examples become labelled sentences."""
    newest = {each["id"]: each for each in sorted(objects, key=lambda o: o.get("modified", ""))}
    known = {ref: id for ref, each in newest.items() if (id := _attack_id(each))}
    links: Any = defaultdict(lambda: defaultdict(list))
    revoked, sentences = dict[str, str](), list[Example]()
    for each in newest.values():
        source, target = each.get("source_ref"), each.get("target_ref")
        if source not in known or target not in known:
            continue
        relation = each["relationship_type"], _KINDS[newest[target]["type"]]
        if relation[0] == "revoked-by":
            revoked[known[source]] = known[target]
        elif relation in _LINKS and _stands(each) and not newest[target].get("x_mitre_deprecated"):
            links[source][_LINKS[relation]].append(known[target])
            if relation == ("uses", "technique") and (text := _plain(each.get("description"))):
                sentences.append(Example(text, known[target]))
                links[source]["cves"] += map(cve_id, CVE.findall(text))
    revoked = {old: new for old, new in revoked.items() if old != new}
    standing = {id for ref, id in known.items() if _stands(newest[ref])}
    entries = [
        _entry(id, newest[ref], links[ref])
        for ref, id in known.items()
        if _stands(newest[ref]) or revoked.get(id) in standing
    ]
    return Facts(tuple(entries), revoked, tuple(sentences))


def _attack_id(each: Any) -> str | None:
    if each["type"] not in _KINDS:
        return None
    own = (r for r in each.get("external_references", ()) if r.get("source_name") in _SOURCES)
    id = next((reference.get("external_id") for reference in own), None)
    # Early releases gave each technique a mitigation with the technique's own id.
    return None if each["type"] == "course-of-action" and str(id).startswith("T") else id


def _stands(each: Any) -> bool:
    return not (each.get("revoked") or each.get("x_mitre_deprecated"))


def _entry(id: str, each: Any, links: dict[str, list[str]]) -> Entry:
    fields = {
        "id": id,
        "name": each["name"],
        "description": _plain((each.get("description") or "").strip().partition("\n\n")[0]),
        "aliases": each.get("aliases") or each.get("x_mitre_aliases") or [],
        "tactics": [phase["phase_name"] for phase in each.get("kill_chain_phases", ())],
    }
    return Entry.of(_KINDS[each["type"]], fields | {k: sorted(set(v)) for k, v in links.items()})


def _plain(markdown: str | None) -> str:
    text = re.sub(r"\(Citation: [^)]*\)|</?code>", "", markdown or "")
    return tidy(re.sub(r"\[([^\[\]]*)\]\([^()]*\)", r"\1", text))
