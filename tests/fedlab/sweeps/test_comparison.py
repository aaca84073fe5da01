import csv
import re
import shutil
import subprocess
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import fedlab
from tests.helpers import blobs, saved

pytestmark = pytest.mark.xdist_group("study")
NAME = r"=1+1 <script>document.title='x'</script> *a|b* [c](d) \\input{e} 5% $_&#^~"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, arrays = tmp_path_factory.mktemp("study"), blobs([40, 25, 30])
    arrays["client"] = np.array([NAME + ending for ending in "123"])[arrays["client"]]
    keys = ("method=fedavg,local", "model=linear", "train.lr=0.02,0.5", "seed=0,1,2", "rounds=3")
    data = (*saved(arrays, str(folder / "data.npz")), "data.validation=0.3")
    fedlab.sweep(*keys, *data, f"out={folder}", "method=local", "train.lr=0.5", "seed=0")
    with patch(
        "fedlab.jobs.federated.page._charts", return_value={}
    ):  # only that report is looked at
        results = fedlab.sweep(*keys, *data, f"out={folder}")
    names = [(method, lr) for method in ("fedavg", "local") for lr in (0.02, 0.5)]
    return folder, {name: results[3 * n : 3 * n + 3] for n, name in enumerate(names)}


def scores(runs, metric="accuracy"):
    return np.array([run.metrics[metric] for run in runs])


def test_means_intervals_differences_and_the_worst_client_against_scipy(study):
    folder, runs = study
    rows = fedlab.compare(folder, folder, baseline="fedavg train.lr=0.02").rows
    assert [row["setting"] for row in rows] == [f"{method} train.lr={lr}" for method, lr in runs]
    row, ours, base = rows[1], scores(runs["fedavg", 0.5]), scores(runs["fedavg", 0.02])
    for name, test in (
        ("mean", stats.ttest_1samp(ours, 0)),
        ("difference", stats.ttest_rel(ours, base)),
    ):
        ends = row[name] - row[f"{name}_interval"], row[name] + row[f"{name}_interval"]
        assert ends == pytest.approx(tuple(test.confidence_interval()))
    worst = [min(c["accuracy"] for c in run.summary["clients"]) for run in runs["fedavg", 0.5]]
    assert row["worst_client"] == pytest.approx(np.mean(worst))
    assert [row["personalised"] for row in rows] == [False, False, True, True]


def test_settings_are_chosen_on_validation_scores_alone(study):
    folder, runs = study
    copy = shutil.copytree(folder, Path("copy"))
    for run in runs["fedavg", 0.02]:  # the worse setting now has the better validation score
        summary = copy / run.folder.name / "summary.json"
        summary.write_text(
            re.sub(r'"val_accuracy": [\d.]+', '"val_accuracy": 2', summary.read_text())
        )
    for metric, first in (("val_accuracy", 0.02), ("val_loss", 0.5)):
        rows = fedlab.compare(copy, select=metric).rows
        assert [row["setting"] for row in rows] == [
            f"fedavg train.lr={first}",
            "local train.lr=0.5",
        ]
        assert rows[0]["mean"] == pytest.approx(scores(runs["fedavg", first]).mean())
    with pytest.raises(fedlab.InputError, match="would tune on test data"):
        fedlab.compare(copy, select="accuracy")


def test_a_copied_run_counts_once_and_other_samples_get_no_difference(study):
    folder, runs = study
    shutil.copytree(runs["fedavg", 0.5][0].folder, "copy")
    fedlab.run("rounds=1", "method=fedprox", "out=digits")
    comparison = fedlab.compare(folder, "copy", "digits")
    assert sorted(row["seeds"] for row in comparison.rows) == [1, 3, 3, 3, 3]
    (alone,) = (row for row in comparison.rows if row["seeds"] == 1)
    assert (alone["difference"], alone["mean_interval"]) == (None, None)


def test_names_stay_text_in_every_format(study):
    out = fedlab.compare(study[0], out="out").folder
    cells = list(csv.DictReader((out / "compare.csv").read_text().splitlines()))
    assert cells[0]["most_often_worst"][:-1] == f"'{NAME}"
    tokens = MarkdownIt("commonmark").enable("table").parse((out / "compare.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert sum(NAME in child.content for child in inline) == 4
    rows = [line for line in (out / "compare.tex").read_text().splitlines() if "script" in line]
    for row in rows:
        bare = re.sub(
            r"\\textbf\{\\boldmath |\$(\\pm|\\dagger|-)\$|\\text[a-z]+\{\}|\\[&%$#_{}]", "", row
        )
        assert re.sub(r"[^\\&%$#_^~]", "", bare) == "&" * 7 + "\\\\"
    assert len(rows) == 4


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_pages_in_a_browser(study):
    pages = (
        fedlab.compare(study[0]).folder / "compare.html",
        study[1]["local", 0.5][0].folder / "report.html",
    )
    frames = "".join(f'<iframe src="{page.as_uri()}" width=400></iframe>' for page in pages)
    Path("probe.html").write_text(
        frames
        + "<script>onload = () => { document.body.textContent = [...Array(2).keys()].map(n => {"
        "const d = frames[n].document, root = d.documentElement;"
        "return 'FOUND ' + [d.scripts.length,"
        "[...d.images].every(i => i.naturalWidth > 0) && d.images.length >= 3,"
        "root.scrollWidth <= root.clientWidth,"
        "d.body.innerText.includes('<' + 'script>')] }) }</script>"
    )
    offline = (
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
    )
    shown = subprocess.run(
        [
            "chromium",
            "--headless",
            "--no-sandbox",
            "--user-data-dir=profile",
            *offline,
            "--allow-file-access-from-files",
            "--dump-dom",
            Path("probe.html").absolute().as_uri(),
        ],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert shown.count("FOUND 0,true,true,true") == 2, shown


def test_personal_and_global_scores_are_never_paired(study):
    for baseline, paired in (
        (None, []),
        ("fedavg train.lr=0.02", [1]),
        ("local train.lr=0.5", [2]),
    ):
        rows = fedlab.compare(study[0], baseline=baseline).rows
        assert [n for n, row in enumerate(rows) if row["difference"] is not None] == paired


def test_the_trivial_predictor_stands_beside_the_score(study):
    comparison = fedlab.compare(study[0])
    row, runs = comparison.rows[0], study[1]["fedavg", 0.02]
    assert row["trivial"] == pytest.approx(1 / 3)  # the test set has 20 samples of each class
    assert row["balanced_accuracy"] == pytest.approx(scores(runs).mean())
    assert "| 33.33 " in comparison.markdown


@pytest.mark.usefixtures("no_charts")
def test_a_row_is_paired_with_the_baseline_at_its_own_rate_and_a_tie_is_named(study):
    folder, runs = study
    config = runs["fedavg", 0.5][0].folder / "config.yaml"
    same = fedlab.run("method=fedprox", "out=more/same", config=config)
    fedlab.run("method=fedprox", "train.lr=0.1", "out=more/between", config=config)
    comparison = fedlab.compare(folder, "more")
    (row,) = (row for row in comparison.rows if row["setting"] == "fedprox train.lr=0.5")
    gain = same.metrics["accuracy"] - runs["fedavg", 0.5][0].metrics["accuracy"]
    assert (row["baseline"], row["difference"]) == ("fedavg train.lr=0.5", pytest.approx(gain))
    assert "not the best: fedprox train.lr=0.1." in comparison.notes[0]


def test_one_key_to_tune_may_be_a_string_and_folders_are_no_list(study):
    assert len(fedlab.compare(study[0], select="val_loss", tune="train.lr").rows) == 2
    with pytest.raises(fedlab.InputError, match="each folder as an argument"):
        fedlab.compare([study[0]])


def test_the_latex_has_proper_names_and_the_best_of_each_kind_in_bold(study):
    folder, runs = study
    out = fedlab.compare(folder, columns="score, loss,traffic").folder
    text = (out / "compare.tex").read_text()
    header, *rows = (line.split(" & ") for line in text.splitlines() if " & " in line)
    assert header == ["Setting", r"accuracy, \%", "loss", r"Traffic \\"]
    assert [row[0] for row in rows][1:3] == [
        "FedAvg (train.lr=0.5)",
        r"Local (train.lr=0.02) $\dagger$",
    ]
    for column, metric, sign in ((1, "accuracy", 1), (2, "loss", -1)):
        means = sign * np.array([scores(own, metric).mean() for own in runs.values()]).reshape(2, 2)
        wanted = (means == means.max(1, keepdims=True)).ravel().tolist()
        assert ["textbf" in row[column] for row in rows] == wanted
    assert r"\toprule" in text
    assert (out / "compare-bytes.pdf").read_bytes().startswith(b"%PDF")
    assert "FedAvg (train.lr=0.5)" in (out / "compare-rounds.svg").read_text()


def test_methods_against_the_values_of_a_key(study):
    folder, runs = study
    lines = fedlab.compare(folder, across="train.lr").markdown.splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines[:4])
    assert header == ["Method", "train.lr=0.02", "train.lr=0.5"]
    assert [row[0] for row in rows] == ["fedavg", "local †"]
    means = [f"{100 * scores(own).mean():.2f}" for own in runs.values()]
    assert [cell.split()[0] for row in rows for cell in row[1:]] == means


def test_a_choice_at_the_edge_of_its_grid_is_named():
    keys = ("model=linear", "rounds=3", "data.validation=0.3", "data.max_train=300")
    for out, rates, is_edge in (("low", "0.001,0.01,1", True), ("wide", "0.001,1,1000", False)):
        fedlab.sweep(*keys, f"train.lr={rates}", f"out={out}")
        found = fedlab.compare(out, select="val_loss", columns=["chosen"])
        assert ("edge of their grids" in found.markdown) == is_edge
        assert "| train.lr=1.0 |\n" in found.markdown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "wurst"}, "no column or metric wurst. Did you mean worst"),
        ({"across": "train.rl"}, "no key of these runs"),
        ({"across": "train.lr", "select": "val_loss"}, "neither the method nor tuned"),
        ({"across": "train.lr", "columns": "score"}, "leave out --columns"),
    ],
)
def test_a_layout_that_cannot_be_is_refused_before_anything_is_written(study, options, message):
    with pytest.raises(fedlab.InputError, match=message):
        fedlab.compare(study[0], out="out", **options)
    assert not Path("out").exists()
