"""A CVSS score is stated, or estimated from evidence with its assumptions marked, or absent."""

import pytest
from cvss import CVSS2, CVSS3, CVSS4
from hypothesis import given
from hypothesis import strategies as st

from centralized.cyberteam import Hunt, KnowledgeBase, Workflow
from centralized.cyberteam.dataset import of_a_cve
from centralized.cyberteam.facts import Example

RULES = Workflow(None, KnowledgeBase.sample())
FLAW = "CVE-2099-0004 is a vulnerability in the gateway"
V3 = "AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"
V4 = "CVSS:4.0/AV:P/AC:H/AT:P/PR:H/UI:A/VC:L/VI:N/VA:N/SC:N/SI:N/SA:N"


@pytest.mark.parametrize(
    "rest",
    [
        ".",
        " version 3.1.",
        " (CVSS 3.1).",
        ". It has no CVSS 3.1 score yet.",
        ". A CVSS 4.0 score has not been assigned.",
        ". Its EPSS score is 0.9, and its temporal score is 6.0.",
        ". Patch all flaws with a CVSS score of 7.0 or higher.",
        ". The team won with a score of 3.",
        ". CVSS:3.1/AV:N/AC:L/PR:N",
        ". An unauthenticated attacker can exploit it remotely.",
        ". It does not allow code execution.",
        ". The actors then escalated privileges and stole sensitive data.",
        ". Administrators should prepare for a denial of service.",
        " that allows remote code execution. Severity: Low",
    ],
)
def test_there_is_no_score_without_evidence(rest):
    hunt = RULES.run(FLAW + rest, 25)
    assert (hunt.score, hunt.vector, hunt.score_basis) == (None, None, "")


def test_no_classifier_scores_a_flaw_of_which_nothing_is_said():
    examples = [Example(f"A critical overflow in the gateway {n}.", V3) for n in range(30)]
    examples += [
        Example(f"A leak in the shop {n}.", V3.replace("H/I:H", "L/I:N")) for n in range(30)
    ]
    learned = Workflow(None, KnowledgeBase(vectors=tuple(examples)))
    answers = {"vector": "Network", "complexity": "Low", "Scope": "Unchanged", "How much": "High"}
    model = Workflow(
        lambda prompt: next(
            (a for word, a in answers.items() if word in prompt.rpartition("\n\n")[2]), "None"
        ),
        KnowledgeBase(),
    )
    for workflow in (learned, model):
        assert workflow.run("CVE-2099-0004 is a critical flaw in the gateway.", 25).score is None
        assert workflow.run(f"{FLAW}, with a base score of 3.1.", 25).score == 3.1
        hunt = workflow.run(f"{FLAW}, an overflow that is reached remotely.", 25)
        assert (hunt.score, hunt.score_basis) == (9.8, "estimated; AC, PR, UI, S, C, I, A assumed")


@pytest.mark.parametrize(
    ("rest", "score"),
    [
        (" with a base score of 3.1.", 3.1),
        (" that allows remote code execution (CVSS score: 6.6).", 6.6),
        (" (CVSS: 3.1).", 3.1),
        (" (CVSS 4.3).", 4.3),
        (", CVSS 9.8/10.", 9.8),
        (". CVSS 3.1 base score: 4.0", 4.0),
        (". CVSS v3 3.1", 3.1),
        (". CVSSv3: 6.5", 6.5),
        (". CVSS score (v3.1): 6.4", 6.4),
        (".\n**CVSS Score:** 7.2", 7.2),
        (". Severity: High (7,8)", 7.8),
        (", scored 5.5 by NVD.", 5.5),
        (". It is rated 4.2 out of 10.", 4.2),
        (". It carries a 9.1 CVSS score.", 9.1),
        (". It has a CVSS score of 10.", 10),
        (". The base score assigned by the vendor is 4.4.", 4.4),
        (". The CVSS score was raised from 5.3 to 8.6.", 8.6),
        (". CVSS v2: 10.0, CVSS v3: 7.5", 7.5),
        (f". {V4}", 1.0),
        (". (AV:N/AC:L/Au:N/C:P/I:N/A:N)", 5.0),
        (". CVSS:3.1/AV:N/AC:L/PR:N/UI:N/\nS:U/C:L/I:N/A:N", 5.3),
        (f". {V4}\n\nCVE-2099-0005 has a CVSS v2 score of 5.0.", 5.0),
        (
            ".\n\n| CVE | CVSS | Fixed |\n|--|--|--|\n| A | 4.3 | 9.1 |\n| B | High (7.1) | 9.2 |",
            7.1,
        ),
    ],
)
def test_what_the_report_states_wins(rest, score):
    hunt = RULES.run(FLAW + rest, 25)
    assert (hunt.score, hunt.score_basis) == (score, "stated")
    assert "assumed" not in str(hunt.as_dict())


def vectors(prefix, metrics):
    parts = (each.split(":") for each in metrics.split())
    own = (st.sampled_from([f"{key}:{letter}" for letter in letters]) for key, letters in parts)
    return st.tuples(*own).map(lambda chosen: prefix + "/".join(chosen))


@given(
    vectors("", "AV:LAN AC:HML Au:MSN C:NPC I:NPC A:NPC").map(CVSS2)
    | vectors("CVSS:3.1/", "AV:NALP AC:LH PR:NLH UI:NR S:UC C:NLH I:NLH A:NLH").map(CVSS3)
    | vectors(
        "CVSS:4.0/", "AV:NALP AC:LH AT:NP PR:NLH UI:NPA VC:NLH VI:NLH VA:NLH SC:NH SI:NH SA:NH"
    ).map(CVSS4)
)
def test_any_vector_has_its_own_versions_score(cvss):
    hunt = RULES.run(f"{FLAW}, an SQL injection ({cvss.vector}).", 25)
    hunt = Hunt.from_dict(hunt.as_dict())
    assert (hunt.score, hunt.vector) == (float(cvss.base_score), cvss.vector)


def test_an_estimate_assumes_no_impact_beyond_that_which_is_told():
    hunt = RULES.run(f"{FLAW} that leaks sensitive information to remote attackers.")
    assert (hunt.score, hunt.score_basis) == (7.5, "estimated; AC, PR, UI, S, I, A assumed")
    assert [each.detail for each in hunt[24].findings] == ["inferred", "assumed", "assumed"]
    assert "Integrity impact: None (assumed)" in hunt[25].summary
    assert "rated High (estimated)" in hunt[26].findings[0].detail


def test_two_flaws_do_not_mix_their_metrics():
    text = (
        "CVE-2099-0001 lets a remote user crash it. "
        "CVE-2099-0002 lets someone with physical access read any file."
    )
    assert RULES.run(text, 25).vector == "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:N/I:N/A:H"


def test_an_analysts_metrics_win_over_a_stated_score():
    fields = V3.split("/")
    given = {19 + n: [field] for n, field in enumerate(fields[:5])} | {24: fields[5:]}
    hunt = RULES.run(f"{FLAW} with a base score of 3.1.", 25, given)
    assert (hunt.score, hunt.score_basis) == (9.8, "given")


def test_a_flaw_without_a_score_is_still_to_be_patched():
    hunt = RULES.run(f"{FLAW} firmware. They used T1490.")
    assert (hunt.score, hunt[26].values[0], hunt[29].values) == (None, "M1051", ["firmware"])
    assert not hunt[28].findings


def test_a_benchmarks_input_does_not_state_its_answer():
    (*_, record) = of_a_cve("", f"It leaks. CVSS 3.1 Base Score 9.8. {V3} {V4}", V3)
    assert RULES.run(record.input, 25).score_basis != "stated"
    assert "9.8" not in record.input
