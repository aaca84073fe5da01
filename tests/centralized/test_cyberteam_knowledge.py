"""The formats of a knowledge base, in small invented files of the published shapes."""

import json
from pathlib import Path

import pytest

from centralized.cyberteam import KnowledgeBase, Workflow
from centralized.cyberteam.facts import Entry, Example
from fedlab import InputError


def loaded(name, content, encoding=None):
    if not isinstance(content, str):
        lines = content if name.endswith(".jsonl") else [content]
        content = "\n".join(map(json.dumps, lines))
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(content, encoding or "utf-8")
    return KnowledgeBase.load(name, encoding=None if encoding == "utf-8-sig" else encoding)


def thing(type, id, name, **fields):
    references = [{"source_name": "capec", "external_id": "CAPEC-1"}]
    references.append({"source_name": "mitre-attack", "external_id": id})
    return {
        "type": type,
        "id": f"{type}--{id}",
        "name": name,
        "external_references": references,
    } | fields


def link(source, relation, target, **fields):
    ends = {"source_ref": source["id"], "target_ref": target["id"], "relationship_type": relation}
    return {"type": "relationship", "id": f"relationship--{ends}"} | ends | fields


def test_a_stix_bundle_with_revoked_and_deprecated_objects():
    phases = [{"kill_chain_name": "mitre-attack", "phase_name": "execution"}]
    about = "Runs <code>x</code> by [Y](https://a.example/y).(Citation: Z 2031)\n\nMore."
    new = thing("attack-pattern", "T9003.001", "New", kill_chain_phases=phases, description=about)
    old, older = (thing("attack-pattern", id, "Old", revoked=True) for id in ("T9002", "T9001"))
    gone = thing("attack-pattern", "T9004", "Gone", x_mitre_deprecated=True)
    tool = thing("tool", "S9001", "Awl", x_mitre_aliases=["Awl", "Bradawl"])
    group = thing("intrusion-set", "G9001", "Owls", aliases=["Night Owls"], modified="2031")
    stale = group | {"name": "Stale", "modified": "2030"}
    merged = thing("intrusion-set", "G9002", "Hawks", revoked=True)
    campaign, cure = thing("campaign", "C9001", "Dusk"), thing("course-of-action", "M9001", "Cure")
    objects = [
        *(new, old, older, gone, tool, group, stale, merged, campaign, cure),
        thing("course-of-action", "T9002", "Old Mitigation"),
        {"type": "identity", "id": "identity--1"},
        *(link(a, "revoked-by", b) for a, b in [(older, old), (old, new), (merged, group)]),
        *(link(group, "uses", each) for each in (tool, old, gone)),
        link(tool, "uses", new, x_mitre_deprecated=True),
        link(campaign, "uses", new, description="It hums via CVE-2099-0001.(Citation: A)"),
        link(campaign, "attributed-to", group),
        link(cure, "mitigates", new),
    ]
    known = loaded("attack.json", {"type": "bundle", "objects": objects})
    technique = Entry("technique", "T9003.001", "New", "Runs x by Y.", tactics=("execution",))
    assert known.find("t9001", "technique") == list(known.of("technique").values())
    assert vars(known.of("technique")["T9003.001"]) == vars(technique) | {"aliases": ("Old",)}
    (owls,) = known.find("hawks", "actor")
    assert known.find("G9002", "actor") == known.find("night-owls", "actor") == [owls]
    assert (owls.name, owls.techniques, owls.software) == ("Owls", ("T9003.001",), ("S9001",))
    assert known.find("Bradawl", "software")[0].techniques == ()
    dusk = known.of("campaign")["C9001"]
    assert (dusk.actors, dusk.cves) == (("G9001",), ("CVE-2099-0001",))
    assert list(known.of("mitigation")) == ["M9001"]
    hunt = Workflow(None, known).run("Hawks brought Bradawl. It hums.")
    assert [hunt[n].values for n in (1, 8, 18, 26)] == [
        ["S9001"],
        ["G9001"],
        ["T9003.001"],
        ["M9001"],
    ]


def test_kev_is_the_same_from_csv_and_json():
    row = {
        "cveID": "CVE-2099-0001",
        "vendorProject": "Café",
        "product": "Till",
        "vulnerabilityName": "Till Flaw",
        "shortDescription": "It leaks, badly.",
        "requiredAction": "Update.",
        "knownRansomwareCampaignUse": "Known",
        "notes": "See https://a.example/1, or; https://b.example/2",
    }
    links = ("https://a.example/1", "https://b.example/2")
    about, action = "Café Till. It leaks, badly.", "Update. It is used by ransomware."
    expected = Entry("advisory", row["cveID"], "Till Flaw", about, action=action, links=links)
    cells = [f'"{cell}"' for cell in row.values()]
    for known in (
        loaded(
            "kev.json", {"count": 1, "vulnerabilities": [row | {"cwes": ["CWE-1"]}]}, "utf-8-sig"
        ),
        loaded("kev.csv", f"{','.join(row)}\n{','.join(cells)}\n"),
        loaded("excel.csv", f"KEV\n\n{';'.join(row).upper()}\r\n{';'.join(cells)}\r\n", "cp1252"),
    ):
        assert known.entries == (expected,)


def test_a_folder_of_lines_joins_profiles_to_groups():
    loaded("kb/techniques.jsonl", [{"id": "T9002", "name": "Hum", "summary": "It hums."}])
    loaded("kb/revoked.json", {"T9000": "T9001", "T9001": "T9002", "T9005": "T9005"})
    groups = [
        {"id": "G9001", "name": "Owls", "aliases": ["Birds"], "techniques": ["T9000", "T9002"]},
        {"id": "G9002", "name": "Hawks", "aliases": ["Birds", "Owls"]},
    ]
    loaded("kb/groups.jsonl", groups)
    profiles = [
        {"name": "Hooters", "aliases": ["G9001"], "country": "PE", "suspected_sponsor": "Unknown"},
        {"name": "Flock", "aliases": ["G9001", "G9002"], "suspected_sponsor": None},
    ]
    loaded("kb/actor_profiles.jsonl", profiles)
    misp = {"value": "Hawks", "meta": {"cfr-suspected-state-sponsor": "Russian Federation"}}
    loaded("kb/misp.json", {"type": "threat-actor", "values": [misp]})
    Path("kb/LICENSE.txt").write_text("Free.")
    known = KnowledgeBase.load("kb")
    assert [known.current(id) for id in ("T9000", "T9005")] == ["T9002", "T9005"]
    assert list(known.of("actor")) == ["G9001", "G9002", "Flock"]
    assert known.of("actor")["G9001"].techniques == ("T9002",)
    ids = {n: [e.id for e in known.find(n, "actor")] for n in ("Owls", "birds", "Hooters", "?")}
    assert ids == {"Owls": ["G9001"], "birds": ["G9001", "G9002"], "Hooters": ["G9001"], "?": []}
    assert Workflow(None, known).run("Hooters met Hawks.", 4)[4].values == ["Peru", "Russia"]


def test_labelled_texts_and_holding_them_out():
    vector = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"
    known = loaded("v.tsv", f"URL\tDescription\tGT\nu\tIt  leaks.\t{vector[9:]}/E:U\n")
    known += loaded("s.json", [{"text": "It hums.", "label": "t9001", "doc_title": "a"}])
    known += loaded("m.csv", "sentence,labels\nIt purrs.,\"['T9001', 'T9002']\"\nTea.,\n")
    assert known.vectors == (Example("It leaks.", vector),)
    assert [each.label for each in known.sentences] == ["T9001", "T9001", "T9002"]
    rest = known.without(["CVE-2099-0001: it leaks", "IT PURRS"])
    assert (rest.vectors, rest.sentences) == ((), (Example("It hums.", "T9001"),))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"objects": [', "line 1 is not JSON"),
        ("a.json", {"objects": [{"type": "tool"}]}, "is damaged"),
        ("a.json", {"objects": []}, "holds nothing"),
        ("a.json", {"a": 1}, "no STIX bundle"),
        ("a.json", {"vulnerabilities": [{"cveID": "7"}]}, "vulnerability 1: '7' is no CVE"),
        ("a.csv", "id,name\nX1,Awl\n", "row 2 needs a name, and an id"),
        ("a.csv", "text,cvss_vector\na,AV:N/AC:L/Au:N/C:P/I:P/A:P\n", "row 2.*no CVSS 3"),
        ("a.csv", "text,label\na,Phishing\n", "'Phishing' is no technique's id"),
        ("a.csv", "text\na\n", "no column label"),
        ("a.txt", "a", "should be a file that ends in"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        loaded(name, content)


def test_the_sample_links_only_to_itself():
    known = KnowledgeBase.sample()
    kinds = {
        "techniques": "technique",
        "software": "software",
        "actors": "actor",
        "cves": "advisory",
    }
    links = [(id, k) for e in known.entries for f, k in kinds.items() for id in getattr(e, f)]
    assert len(links) > 50
    assert [id for id, kind in links if id not in known.of(kind)] == []
