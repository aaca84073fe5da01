"""Whole invented advisories, with model-labelled answers, and the kinds of false finding."""

import hashlib
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from centralized.cyberteam import STRATEGIES, KnowledgeBase, Span, Workflow, evaluate
from centralized.cyberteam.facts import Entry, Example
from centralized.cyberteam.overlaps import of_spans
from fedlab import RunError

# These are near to the words of headings, as some of ATT&CK's techniques are.
LURES = ("Technical Details", "Version History", "Affected Products", "Browser Information")
ENTRIES = tuple(Entry("technique", f"T900{n}", name) for n, name in enumerate(LURES))
# It may not abstain, or the tests of false findings would pass without their rules.
WORKFLOW = Workflow(None, KnowledgeBase.sample() + KnowledgeBase(ENTRIES), confidence=0)
HASH = "00112233445566778899aabbccddeeff" * 2
DEFANGED = "It beacons to evil[.]example. "


@cache
def hunt_of(name):
    return WORKFLOW.run((Path(__file__).with_name("advisories") / name).read_text())


def roles(hunt):
    return {each.value: each.detail for each in hunt[5].findings if each.detail != "mentioned"}


def test_a_joint_advisory():
    hunt = hunt_of("joint.txt")
    url = "https://files.update-check.example/a.php"
    assert hunt[7].values == ["update-check.example", "203.0.113.9", url, HASH, "human2.aspx"]
    assert hunt[27].values[0] == "Block update-check.example at the DNS resolver."
    victims = dict.fromkeys(("Poland", "Germany", "Norway", "Japan"), "target")
    assert roles(hunt) == {"Russia": "origin"} | victims
    assert hunt.stated_techniques == ["T1190", "T1505.003"]
    assert hunt.inferred_techniques[:3] == ["T1003.001", "T1041", "T1071.001"]
    assert max(hunt[18].spans).end < hunt.report.index("INDICATORS OF COMPROMISE")
    assert all(span.of(hunt.report)[-1] in ".0123456789" for span in hunt[18].spans)
    assert (hunt.score, hunt.vector, hunt.actors, hunt[14].values) == (7.5, None, [], [])
    assert hunt[3].summary == "Active from 2031-03 to 2031-03-03. Recurs every 60 seconds."
    assert len(hunt[17].findings) == 4


@pytest.mark.parametrize(("name", "score"), [("vendor.md", 5.4), ("ics.txt", 7.5)])
def test_a_bulletin_on_a_flaw_tells_of_no_attack(name, score):
    hunt = hunt_of(name)
    assert [task for task in range(1, 19) if hunt[task].findings] == [3]
    assert {each.label for each in hunt[3].findings} == {"publication"}
    assert (hunt.score, hunt.score_basis, hunt[26].values) == (score, "stated", ["M1051"])
    assert "indicator" not in {each.label for each in hunt[27].findings}


def test_a_vendors_blog():
    hunt = hunt_of("blog.md")
    assert (hunt.actors, hunt[1].values, hunt.score) == (["Paper Newt"], ["S9005"], None)
    assert roles(hunt) == {
        "Brazil": "target",
        "Portugal": "target",
        "Vietnam": "origin",
        "Netherlands": "infrastructure",
    }
    assert hunt[6].values == ["Retail", "Transport"]
    actions = " ".join(hunt[27].values)
    assert all(each in actions for each in ("198.51.100.23", "cache.ashx", "thumb.php"))
    assert not any(each in actions for each in ("lanternsec", "search.ex", "10.2.3.4", "Telegram"))
    assert not hunt[12].findings


def test_a_mailing_lists_bulletin():
    hunt = hunt_of("list.txt")
    assert (hunt[7].values, hunt.techniques, hunt.score) == ([], [], None)
    assert hunt[26].values == ["M1051"]


def test_an_advisory_in_questions_and_answers():
    hunt = hunt_of("questions.txt")
    assert hunt[7].values == ["203.0.113.77", "compcheck.cgi"]
    assert ("T1505.003" in hunt.techniques, hunt.score) == (True, 6.9)


def test_an_alert_that_does_not_defang():
    hunt = hunt_of("national.txt")
    assert hunt[7].values == [
        *("invoice@post-office.example", "https://post-office.example/track"),
        *("192.0.2.44", "parcel.zip"),
    ]
    assert roles(hunt) == {"Ukraine": "target", "Estonia": "target"}
    assert not {"China", "Iran", "North Korea"} & set(hunt[5].values)
    assert (hunt[3].summary, hunt[2].values, hunt[12].values) == ("Active on 2031-08-04.", [], [])


@pytest.mark.parametrize(
    "text",
    [
        "Our agency is cert.example.",
        "Everything else lives on cert.example.",
        "Visit www.cert.example for the latest advice.",
        "Report sightings of this malware to soc@cert.example.",
        "If you see this malware, email soc@cert.example.",
        "An analysis of the malware is available at https://blog.example/a.",
        "More on the actors: https://blog.example/a",
        "The full list of indicators can be downloaded from https://cert.example/i.csv.",
        "The malware was first analysed by Lab (https://lab.example/p).",
        "For more information, see hxxps://cert[.]example/a.",
        "It is listed on cisa[.]gov.",
        "Phishing emails were sent to hr@victim.example.",
        "The page spoofs bank.example.",
        "Fixed in commit 0123456789abcdef0123456789abcdef01234567.",
        "It affects Viewer through 2.4.0.1.",
        "The ransomware targets hospitals, see https://cert.example/a.",
        "The actors' tools are listed at https://cert.example/a.",
        "To block this attack, follow the guide at https://cert.example/a.",
        "Advice on phishing lives on cert.example.",
        "\n\nIndicators\n\nThis list is maintained by cert.example.",
        "The user agent is Chrome/120.0.0.0.",
        "Versions 2.4.0.1 to 2.6.1.9 are old.",
        "The flaw is in login.php. The malware reads config.ini and runs as svchost.exe.",
        "The malware is written in Node.js.",
    ],
)
def test_what_is_no_indicator(text):
    assert WORKFLOW.run(DEFANGED + text, 7)[7].values == ["evil.example"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("The loader also contacts c2.example.", "c2.example"),
        ("They sent it through 192.0.2.7.", "192.0.2.7"),
        ("Block bad.example today.", "bad.example"),
        ("\n\nIOCs:\nbad.example", "bad.example"),
        ("\n\nMitigations\n\nSearch your logs for bad.example.", "bad.example"),
        ("The web shell help.aspx was found.", "help.aspx"),
        ("They installed a webshell, shell.php, on it.", "shell.php"),
        ("error.jsp is a web shell.", "error.jsp"),
        ("The web shell's file name is x.aspx.", "x.aspx"),
        ("They uploaded cmd.jsp to the server.", "cmd.jsp"),
        ("Look for the web shell at /owa/auth/x.aspx.", "/owa/auth/x.aspx"),
    ],
)
def test_what_is_an_indicator(text, value):
    assert WORKFLOW.run(DEFANGED + text, 7)[7].values == ["evil.example", value]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("The fake update is available at http://bad.example/u.", ["http://bad.example/u"]),
        ("The ransom note says to contact a@bad.example for more information.", ["a@bad.example"]),
        ("The malware is described on our site, cert.example.", []),
        ("See https://cert.example/a. We are cert.example. We saw bad.example.", ["bad.example"]),
    ],
)
def test_links_in_a_report_that_defangs_none(text, values):
    assert WORKFLOW.run(text, 7)[7].values == values


def test_a_host_that_others_use_is_not_blocked():
    text = "It pings 8.8.8.8, fe80::1 and the legitimate site news[.]example."
    assert WORKFLOW.run(text, 27)[27].values[:2] == [
        "Review traffic to 8.8.8.8.",
        "Review traffic to news.example.",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "TECHNICAL DETAILS",
        "Technical details: We had tea.",
        "TECHNICAL DETAILS\nWe had tea and then we all went home together for the night.",
        "Browser Information\n\nWe had tea.",
        "Browser Information\n-----\nWe had tea.",
        "We had tea.\n\n**Process injection**",
        "=== PROCESS INJECTION ===\nWe had tea.",
        "2.1 Web shell\nWe had tea.",
        "Contents\nScheduled Task ..... 2",
        "The actors did not use PowerShell.",
        "There was no sign of web shells, process injection or password spraying.",
        "Administrators should look at each scheduled task.",
        "Mitigations\nPatch now.\nAccess Management\nDisable PowerShell.",
        "Scheduled task\tWeb shell\nno\tno",
        "The security team deleted the scheduled task.",
        "Workarounds\n\nDelete the temporary files.",
        "CVE-2099-0004 is a vulnerability in a public web server.",
        "The flaw could allow an attacker to inject code into a process.",
        "See https://attack.mitre.org/techniques/T1059/001/.",
    ],
)
def test_what_is_no_technique(text):
    assert WORKFLOW.run(text, 18).techniques == []


@pytest.mark.parametrize(
    "text",
    [
        "Technical details: It dumped LSASS memory.",
        "Attacker dumped LSASS memory\nThen we had tea",
        "It can:\n- Dump LSASS memory",
        "Mitigations\n\nThe actors dumped LSASS memory, so change all passwords.",
        "## Mitigations\n\nPatch.\n\n## Day two\n\nIt dumped LSASS memory.",
        "It did not use PowerShell, but dumped LSASS memory.",
    ],
)
def test_an_account_is_read_wherever_it_stands(text):
    assert WORKFLOW.run(text, 18).inferred_techniques == ["T1003.001"]


def test_a_stated_technique_has_only_its_statement_as_evidence():
    text = "It dumped LSASS memory. It injects code into a process. That is T1003.001."
    stated, inferred = WORKFLOW.run(text, 18)[18].findings
    assert (stated.detail, [span.of(text) for span in stated.spans]) == ("stated", ["T1003.001"])
    assert (inferred.value, inferred.detail) == ("T1055", "inferred")


@pytest.mark.parametrize(
    ("text", "origin", "target"),
    [
        ("Ukraine was a victim of the group.", None, "Ukraine"),
        ("A group attacked a company based in France.", None, "France"),
        ("A German group was breached.", None, "Germany"),
        ("The gang extorted a Swedish group.", None, "Sweden"),
        ("A ransomware group disrupted a pipeline based in Canada.", None, "Canada"),
        ("The actor stole data from Poland.", None, "Poland"),
        ("Ukrainian military intelligence was targeted.", None, "Ukraine"),
        ("Organizations linked to Ukraine were compromised.", None, "Ukraine"),
        ("The actor compromised servers in Germany.", None, "Germany"),
        ("Dutch intelligence warned of the group.", None, None),
        ("The group is active in Peru.", None, None),
        ("Poland was attacked by Russia.", "Russia", "Poland"),
        ("Russia attacked Ukraine.", "Russia", "Ukraine"),
        ("Chinese hackers hit Taiwan-linked companies.", "China", "Taiwan"),
        ("Iran-based actors targeted US-based firms.", "Iran", "United States"),
        ("The attacks came from China and hit Japan.", "China", "Japan"),
        ("The group, which is based in Iran, attacked Israel.", "Iran", "Israel"),
        ("The US attributed the attack to North Korea.", "North Korea", None),
    ],
)
def test_a_victim_is_no_origin_and_no_sponsor(text, origin, target):
    hunt = WORKFLOW.run(text, [4, 5])
    expected = {origin: "origin", target: "target"}
    assert roles(hunt) == {place: role for place, role in expected.items() if place}
    assert set(hunt[4].values) <= {origin}


def test_a_common_tool_points_to_no_group():
    groups = [Entry("actor", f"G910{n}", f"APT9{n}", software=("S9101",)) for n in range(5)]
    groups[0] = Entry("actor", "G9100", "APT90", software=("S9101",), sectors=("Finance",))
    known = KnowledgeBase((*groups, Entry("software", "S9101", "Mimikatz")))
    hunt = Workflow(None, known).run("They attacked a bank with Mimikatz.", 8)
    assert (hunt[1].values, hunt[2].values, hunt.actors) == (["S9101"], [], [])
    assert WORKFLOW.run("ReedShell hit online shops.", 8).actors == ["Paper Newt (inferred)"]


@pytest.mark.parametrize(("task", "gold"), [(18, ["T1490"]), (8, ["G9001"]), (26, ["M1053"])])
def test_silence_is_no_hit_in_any_task(task, gold):
    records = [{"task": task, "input": f"Tea {n}.", "gold": []} for n in range(9)]
    records += [{"task": task, "input": "Cake.", "gold": gold}]
    means = evaluate(None, records, knowledge_base=KnowledgeBase.sample()).means[task]
    assert set(means.values()) == {0}
    assert list(means)[1:][-1] == "False alarms"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_models_error_becomes_no_empty_answer(strategy):
    def model(_):
        raise RunError("cut off")

    records = [{"task": 1, "input": f"Tool {n}.", "gold": "Zorblat"} for n in range(11)]
    with pytest.raises(RunError, match="cut off"):
        evaluate(model, records[:1], strategy, examples=records)


def work_of(text):
    """Count each function's calls, and the characters of the texts that it returns."""
    counts = Counter()

    def count(frame, event, value):
        if "cyberteam" in frame.f_code.co_filename:
            counts[frame.f_code, "calls"] += 1
            counts[frame.f_code, "text"] += len(value) if isinstance(value, str) else 0

    sys.setprofile(count)
    try:
        hunt = WORKFLOW.run(text)
        hunt.html()
    finally:
        sys.setprofile(None)
    return counts, hunt


@pytest.mark.parametrize(
    "line",
    [
        "{hash}\n",
        "{hash}, ",
        "| f{n}.exe | {hash} | h{n}[.]example |\n",
        "On May 3 it dropped f{n}.exe ({hash}) from h{n}.example on a bank in Peru.\n\n",
    ],
)
def test_work_grows_in_proportion_to_the_indicators(line):
    def report(count):
        hashes = (hashlib.sha256(bytes([n])).hexdigest() for n in range(count))
        rows = (line.format(n=n, hash=hash) for n, hash in enumerate(hashes))
        return "On 1 May 2031 it dropped these files.\n" + "".join(rows)

    WORKFLOW.run(report(2)).html()  # builds the indices and compiles the patterns
    (small, _), (large, hunt) = work_of(report(10)), work_of(report(40))
    assert sum(each.label == "hash" for each in hunt[7].findings) == 40
    # Four times the indicators would give a quadratic function 16 times the work.
    assert [key for key in large if large[key] > 6 * small[key] + 100] == []


SPANS = st.tuples(st.integers(0, 30), st.integers(1, 12)).map(lambda p: Span(p[0], sum(p)))


@given(st.lists(SPANS), SPANS)
def test_the_index_of_spans_agrees_with_a_plain_loop(spans, asked):
    assert of_spans(spans).at(asked) == [span for span in sorted(spans) if span.meets(asked)]


def test_it_abstains_where_the_nearest_sentences_disagree_or_are_far():
    def inferred(text, labels, **options):
        examples = tuple(Example("The loader scrambled ledgers", label) for label in labels)
        workflow = Workflow(None, KnowledgeBase(sentences=examples), **options)
        return workflow.run(text, 18).inferred_techniques

    same, split = ["T9001"] * 4, ["T9001", "T9002", "T9003", "T9004"]
    near = "The loader scrambled ledgers."
    far = (
        f"{near[:-1]} near farms, ports, mines, mills, docks, inns, forts, dams, huts, bays, zoos."
    )
    assert inferred(near, same) == ["T9001"]
    assert inferred(near, split) == []  # a cosine of 1 with a quarter of the votes
    assert inferred(near, split, confidence=0.24) == ["T9001"]
    assert inferred(far, same[:1]) == []
    assert inferred(far, same[:1], confidence=0) == ["T9001"]
