"""CyberTeam's recipe: on its samples, on reports, and on labelled files."""

import csv
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedlab
from centralized.cyberteam import Evaluation, Hunt, KnowledgeBase
from centralized.cyberteam.dataset import Record
from centralized.cyberteam.facts import Example
from centralized.cyberteam.indicators import host_of, indicators_in
from experiments.recipes.cyberteam.folds import folds_of
from experiments.recipes.cyberteam.inputs import samples
from experiments.recipes.cyberteam.results import Results
from fedlab import InputError, RunError
from tests.pretrained import folder_of, language_model, server
from tests.promises.stored import ARCHIVES

pytestmark = pytest.mark.usefixtures("no_drawing")
WORST, MILD = "AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H", "AV:N/AC:L/PR:N/UI:R/S:C/C:L/I:L/A:N"


def run(*keys, out="run"):
    return fedlab.run("method=cyberteam", *keys, "workers=1", f"out={out}")


def lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"data.path={name}"


def attack():
    """The sample's techniques and mitigations, as a user's files."""
    known = KnowledgeBase.sample()
    Path("attack").mkdir(exist_ok=True)
    Path("attack/revoked.json").write_text(json.dumps(known.revoked))
    fields = ("id", "name", "description", "tactics", "techniques")
    own = (each for each in known.entries if each.kind in ("technique", "mitigation"))
    lines("attack/all.jsonl", ({name: getattr(each, name) for name in fields} for each in own))
    return "knowledge.attack=attack"


def cves(count):
    """Two in three are `big`, and score 9.8."""
    rows = (
        {
            "description": f"{n} {'big' if n % 3 else 'wee'} one",
            "cvss_vector": WORST if n % 3 else MILD,
        }
        for n in range(count)
    )
    return lines("cves.jsonl", rows)


def test_the_default_scores_all_tasks_on_invented_reports():
    Path("check.py").write_text(
        "def build():\n    return lambda record, patch: record.gold in patch\n"
    )
    result = run("verifier.factory=check.py:build")
    tables = {table["title"]: table["rows"] for table in result.summary["tables"]}
    assert {int(row[0].partition(".")[0]) for row in tables["By task"]} == set(range(1, 31))
    assert ["28. Patch Code Generation", "Pass", "0.500", "0.000"] in tables["By task"]
    assert [row[-1] for row in tables["Findings"]] == [
        *("7.8 (estimated; AC, S assumed)", ""),
        *("9.8 (estimated; AC, UI, S assumed)", ""),
    ]
    assert (
        result.metrics["mean_score"] > 0.8 > 0.3 > result.metrics["Most common answer/mean_score"]
    )
    assert "invented and model-labelled" in result.summary["notes"][0]
    assert "invented and model-labelled" in Path("run/findings.html").read_text()


def test_the_samples_name_only_reserved_addresses():
    known = [e for each in KnowledgeBase.sample().entries for e in each.indicators + each.links]
    found = indicators_in(" ".join([*samples().reports.values(), *known]))
    hosts = [host_of(each.value) for each in found if each.kind != "hash"]
    assert len(hosts) > 8
    assert all(h.endswith(".example") or h.startswith(("198.51.100.", "203.0.113.")) for h in hosts)


def test_a_folder_of_reports_gives_findings_that_stay_text():
    Path("reports").mkdir()
    Path("reports/=a.txt").write_bytes("Café: QuillDrop beacons to a.example.\r\n".encode("cp1252"))
    Path("reports/b.md").write_text(f"@It drops a file. CVE-2099-0001 is {MILD}.")
    Path("kev.csv").write_text("cveID,vulnerabilityName\nCVE-2099-0001,<b>Till</b>\n")
    keys = ("data.path=reports", "knowledge.kev=kev.csv", "method.folds=3", attack())
    with pytest.raises(InputError, match=r"data\.encoding"):
        run(*keys)
    result = run(*keys, "data.encoding=windows-1252")
    saved = json.loads(Path("run/findings.json").read_text())
    first, second = map(Hunt.from_dict, saved["reports"])
    assert (saved["format"], first[7].values, second.score) == (1, ["a.example"], 6.1)
    assert not first[1].findings  # the sample's invented names are not for real reports
    rows = list(csv.reader(Path("run/findings.csv").read_text().splitlines()))
    assert [
        "'=a.txt",
        "7",
        "Infrastructure Extraction",
        "a[.]example",
        "domain",
        "",
        "27..36",
    ] in rows
    assert "'@It drops a file." in [row[3] for row in rows]
    assert result.metrics["findings"] == len(rows) - 1
    assert "&lt;b&gt;Till" in Path("run/findings.html").read_text()
    assert "method.folds" in " ".join(result.summary["notes"])


def test_cves_beside_their_baselines_and_stored_answers():
    gold = [WORST if n % 3 else MILD for n in range(78)]
    Path("said.tsv").write_text(
        "GT\tOld\n" + "".join(f"{v}\t{v if v == WORST else '?'}\n" for v in gold)
    )
    found = run(cves(78), "data.responses=said.tsv", "method.folds=3").metrics
    assert (found["field_accuracy"], found["score_error"]) == (1, 0)
    assert found["Most common answer/field_accuracy"] == pytest.approx(1 - 5 / 8 / 3)
    assert found["Most common answer/score_error"] == pytest.approx(3.7 / 3)
    # The rules find no evidence in these words, and a missing score is as far off as can be.
    assert found["Workflow, without the labels/score_error"] == pytest.approx((9.8 * 2 + 6.1) / 3)
    assert 0 < found["Ridge regression/score_error"] < 3.7 / 4
    assert found["Stored: old/score_error"] == pytest.approx(6.1 / 3)
    Path("new.txt").write_text("A wee one of a flaw.")
    predicted = fedlab.predict("run", "new.txt")
    assert predicted.values.tolist() == ["6.1"]
    assert predicted.details["basis"] == ["estimated; AV, AC, PR, UI, S, C, I, A assumed"]
    Path("new.txt").write_text("CVE-2099-0004 is one vulnerability.")
    assert fedlab.predict("run", "new.txt").values.tolist() == [""]


def test_sentences_are_scored_by_other_reports_alone():
    rows = [
        {"text": f"{word} {n}.", "label": label, "doc_title": f"d{n}"}
        for n in range(12)
        for word, label in [("Antivirus", "T1562.001"), ("Zork", "T1490"), ("Zork zork", "T1490")]
    ]
    rows += [{"text": f"Lonely {word}", "label": "T9001", "doc_title": "d0"} for word in "abcd"]
    found = run(lines("s.jsonl", rows), attack(), "method.tasks=[18,26]", "method.folds=4").metrics
    assert found["top_1"] == found["Nearest labelled sentence/top_1"] == pytest.approx(36 / 40)
    assert found["Linear classifier/top_1"] == pytest.approx(36 / 40)
    assert found["Most common answer/top_1"] == pytest.approx(24 / 40)
    assert (found["hit_at_1"], found["Most common answer/hit_at_10"]) == (1, 1)
    assert found["Most common answer/hit_at_1"] == pytest.approx(24 / 36)


@given(st.lists(st.tuples(*[st.integers(0, 6)] * 2), min_size=1, unique=True), st.integers(1, 20))
def test_no_fold_learns_from_its_own_groups_or_texts(pairs, most):
    records = [Record("", 18, f"Text {t}", ["T9001"], str(group)) for t, group in pairs]
    known = KnowledgeBase(sentences=(Example("text 1", "T9001"),))
    folds = folds_of(records, known, 3, most, np.random.default_rng(0))
    scored = [(each.input, each.group) for fold in folds for each in fold.test]
    assert len(set(scored)) == len(scored) == min(most, len(records))
    for fold in folds:
        assert not {each.group for each in fold.test} & {each.group for each in fold.train}
        learned = {each.text.lower() for each in fold.knowledge.sentences}
        assert not learned & {each.input.lower() for each in fold.test}


def test_intervals_resample_groups_and_not_rows():
    from scipy.stats import binom

    records = [Record("", 19, "", ["AV:N"], str(n // 9)) for n in range(360)]
    scores = [{"Acc": float(int(each.group) % 2)} for each in records]
    arm = Evaluation(records, [["AV:N"]] * 360, scores)
    results = Results({"a": arm, "b": arm}, np.random.default_rng(0))
    ends = np.quantile(results.values["a", "field_accuracy"][1:], [0.025, 0.975])
    assert ends == pytest.approx(np.array(binom.interval(0.95, 40, 0.5)) / 40, abs=0.026)
    assert results.tables()[1].rows == [["b", "+0.000 (+0.000 to +0.000)"]]


def test_one_served_model_under_every_strategy_and_a_resume(monkeypatch):
    def model(body):
        prompt = body["messages"][0]["content"]
        text = "Required" if "Reasoning:" in prompt else "None"
        return 200, {"choices": [{"message": {"content": text}}]}

    def stop(*_):
        raise KeyboardInterrupt

    rows = ({"task": 22, "input": f"Flaw {n}", "gold": "Required"} for n in range(14))
    keys = (lines("r.jsonl", rows), "data.inputs=1", "model.source=m")
    with server(model) as (url, requests):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr("experiments.recipes.cyberteam.baselines.fitting", stop)
            run(*keys, f"model.server={url}", "method.modules=[cls]")
        asked = len(requests)
        result = fedlab.resume("run")
    assert len(requests) == asked + 1  # it only checks that the server is there
    assert [row[:2] for row in result.summary["tables"][0]["rows"][:6]] == [
        *([arm, "0.000"] for arm in ("Workflow, model", "Zero-shot", "5-shot", "10-shot")),
        *([arm, "1.000"] for arm in ("Chain of thought", "Tree of thought")),
    ]


def test_a_local_model_runs_and_a_prompt_too_long_is_refused_first():
    keys = (f"model.source={folder_of(language_model('llama'))}", "method.max_tokens=1")
    keys += ("method.tasks=[20]", "method.modules=[CLS]", cves(3), "data.inputs=1")
    result = run(*keys, "method.strategies=[standard,zero_shot]")
    assert [row[-1] for row in result.summary["tables"][0]["rows"][:2]] == ["0.0%", "0.0%"]
    with pytest.raises(InputError, match="Zero-shot: a prompt with its replies"):
        run(keys[0], *keys[2:], "method.max_tokens=99999", out="other")
    assert not Path("other").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["method.tasks=[31]"], "no task '31'"),
        (["method.strategies=[guess]"], "has guess, and takes standard"),
        (["method.tasks=[28]"], "verifier.factory"),
        (["data.path=cves.jsonl", "method.tasks=[1]"], "names 1, which no label"),
        (["data.path=cves.jsonl", "data.responses=said.csv"], "row for row"),
        (["knowledge.attack=cves.jsonl"], "holds something else"),
        (["data.path=empty.txt"], "empty.txt is empty"),
        (["data.path=."], "holds plain reports"),
    ],
)
def test_bad_input_stops_it_before_a_folder_is_made(keys, message):
    cves(3)
    Path("empty.txt").write_text("\n")
    Path("said.csv").write_text(f"GT,Old\n{WORST},{WORST}\n")
    with pytest.raises(InputError, match=message):
        run(*keys)
    assert not Path("run").exists()


def test_stored_answers_go_by_row_where_descriptions_repeat():
    gold = [WORST if n % 3 else MILD for n in range(12)]
    rows = [{"description": f"{n // 4} flaws", "cvss_vector": v} for n, v in enumerate(gold)]
    Path("said.tsv").write_text("GT\tCopy\n" + "".join(f"{v}\t{v}\n" for v in gold))
    found = run(lines("cves.jsonl", rows), "data.responses=said.tsv", "method.folds=3").metrics
    assert (found["Stored: copy/field_accuracy"], found["Stored: copy/score_error"]) == (1, 0)


def test_silence_on_unlabelled_sentences_is_no_hit():
    rows = [{"text": f"We had tea number {n}.", "label": ""} for n in range(9)]
    rows += [{"text": "Zork.", "label": "T1490"}]
    found = run(lines("s.jsonl", rows), attack()).metrics
    assert (found["top_1"], found["technique_f1"], found["false_alarms"]) == (0, 0, 0)
    rows = [*rows[:3], {"text": "It dumped LSASS memory.", "label": ""}]
    found = run(lines("s.jsonl", rows), attack(), out="unlabelled").metrics
    assert found["false_alarms"] == 1 / 4
    assert not {"top_1", "technique_f1"} & set(found)


def test_unlabelled_sentences_do_not_silence_the_most_common_answer():
    rows = [{"text": f"Tea {n}.", "label": "" if n % 4 else "T1490"} for n in range(24)]
    found = run(lines("s.jsonl", rows)).metrics
    assert found["Most common answer/top_1"] == found["Most common answer/false_alarms"] == 1


def test_a_users_report_is_never_searched_with_the_sample():
    Path("r.txt").write_text("Paper Newt dumped LSASS memory, and sent it to a[.]example.")
    table = lines("r.jsonl", [{"text": "It dumped LSASS memory."}])
    labelled = lines("l.jsonl", [{"task": 8, "input": "APT28 did it.", "gold": "APT28"}])
    for keys in (
        ["data.path=r.txt"],
        [table],
        [labelled],
        ["data.path=r.txt", "method.tasks=[18]"],
    ):
        with pytest.raises(InputError, match=r"attack-stix-data.*knowledge\.attack="):
            run(*keys)
    assert not Path("run").exists()
    result = run("data.path=r.txt", "method.tasks=[7,25]")
    (hunt,) = map(Hunt.from_dict, json.loads(Path("run/findings.json").read_text())["reports"])
    assert (hunt[7].values, hunt.techniques) == (["a.example"], [])
    assert "were not searched for" in " ".join(result.summary["notes"])
    run("method.tasks=[8]", out="sample")
    with pytest.raises(InputError, match="attack-stix-data"):
        fedlab.predict("sample", "r.txt")
    run("method.tasks=[8]", attack(), out="with_attack")
    details = fedlab.predict("with_attack", "r.txt").details
    assert (details["actors"], details["inferred_techniques"]) == ([""], ["T1003.001"])


def test_a_stored_run_without_attack_still_predicts():
    with tarfile.open(ARCHIVES / "0.1.0.tar.xz") as tar:
        own = [each for each in tar if re.search("runs/hunt|report.txt", each.name)]
        tar.extractall(members=own, filter="data")
    # The stored config names the report by its path on the machine that made it.
    config = next(Path("runs/hunt").glob("config.*"))
    config.write_text(re.sub(r"path: .*report\.txt", "path: report.txt", config.read_text()))
    details = fedlab.predict("runs/hunt", "report.txt").details
    assert details["techniques"] == ["T1003.001"]


def test_real_software_under_an_invented_id_stays_out_of_the_samples():
    key = attack()
    lines("attack/software.jsonl", [{"id": "S9005", "name": "RealOne"}])
    rows = run(key, "method.tasks=[1]").summary["tables"][-1]["rows"]
    assert rows[2][2] == "ReedShell"


def test_every_output_says_what_is_assumed_and_what_is_inferred():
    Path("r.txt").write_text(
        "They used T1490. They dumped LSASS memory.\n\n"
        "CVE-2099-0004 lets an unauthenticated remote attacker run arbitrary code."
    )
    result = run("data.path=r.txt", attack())
    basis = "estimated; AC, UI, S assumed"
    assert result.summary["tables"][0]["rows"][0][3:] == ["T1490", "T1003.001", f"9.8 ({basis})"]
    for name in ("findings.html", "findings.json", "findings.csv", "report.html"):
        assert basis in Path("run", name).read_text(), name
    rows = csv.reader(Path("run/findings.csv").read_text().splitlines())
    details = {row[3]: row[5] for row in rows}
    assert [details[value] for value in ("T1490", "T1003.001", "AV:N", "AC:L")] == [
        *("stated", "inferred", "inferred", "assumed")
    ]
    page = Path("run/findings.html").read_text()
    assert re.search(r"Stated by.*<td>T1490<.*Inferred from its.*<td>T1003\.001<", page, re.S)
    assert fedlab.predict("run", "r.txt").details["basis"] == [basis]


def test_a_benchmark_shows_a_users_inputs_only_when_asked():
    rows = [{"description": f"Zorkmid {n} has XSS.", "cvss_vector": MILD} for n in range(4)]

    def holders(out, *keys):
        run(lines("c.jsonl", rows), *keys, out=out)
        files = (path for path in Path(out).rglob("*") if path.is_file())
        return {path.name for path in files if b"Zorkmid" in path.read_bytes()}

    assert holders("run") == set()
    assert "findings.html" in holders("asked", "report.samples=true")


@pytest.mark.parametrize(
    ("labelled", "greets", "error"),
    [(False, False, InputError), (False, True, RunError), (True, True, RunError)],
)
def test_a_reply_that_is_cut_off_ends_the_run(labelled, greets, error):
    def model(body):
        is_whole = greets and "Say OK" in str(body) and body["max_tokens"] > 20
        text, reason = ("OK", "stop") if is_whole else (None, "length")
        return 200, {"choices": [{"message": {"content": text}, "finish_reason": reason}]}

    Path("r.txt").write_text("They ran Zorblat.")
    data = cves(3) if labelled else "data.path=r.txt"
    with server(model) as (url, _), pytest.raises(error, match="max_tokens"):
        run(data, attack(), f"model.server={url}", "model.source=m")
    assert not Path("run/findings.json").exists()
