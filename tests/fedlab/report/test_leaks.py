"""What a run's record says about its users' data when nobody asked."""

import json
from pathlib import Path

import numpy as np
import pytest

import fedlab
from fedlab.core.findings import Findings, Table
from fedlab.rounds.federation import Federation
from fedlab.runs.result import result_text
from tests.fedlab.report.test_page import Page
from tests.helpers import blobs, contents, saved


@pytest.mark.parametrize("method", ["fedavg", "rfl"])
def test_no_cell_of_a_table_is_in_the_record(method, no_drawing):
    rng = np.random.default_rng(0)
    doses = [str(dose) for dose in rng.integers(10**7, 10**8, 120)]
    rows = [f"Patient{n}Name,{dose},{'ab'[n % 2]}" for n, dose in enumerate(doses)]
    Path("table.csv").write_text("\n".join(["name,dose,outcome", *rows]))
    keys = ("data=file", "data.path=table.csv", "data.label=outcome", "data.ignore=[name]")
    fedlab.run(*keys, f"method={method}", "clients=2", "rounds=2", "out=run")
    files = contents("run")
    assert {"report.html", "summary.json", "run.log", "tensorboard"} < {p.parts[0] for p in files}
    record = b"".join(files.values())
    assert not [cell for cell in [*doses, "Name,", "0Name"] if cell.encode() in record]


def test_a_methods_findings_show_a_sample_only_if_asked(monkeypatch, no_charts):
    def findings(federation, _):
        rows = [[[federation.data.splits["test"].x[0]]]]
        return Findings("Mine", "", [Table("Hard cases", ["Sample"], rows)])

    monkeypatch.setattr(Federation, "findings", findings)
    for asked in (False, True):
        keys = (*saved(blobs([9, 9])), "rounds=1", *["report.samples=true"] * asked)
        assert ("sample" in Page(fedlab.run(*keys).folder / "report.html").images) == asked


def test_a_private_runs_report_describes_no_client_and_says_what_epsilon_covers():
    keys = ("privacy=dp", "clients=7", "model=linear", "faults.clients=1", "rounds=2")
    result = fedlab.run(*keys, "out=run")
    page = Page("run/report.html")
    assert list(page.images) == ["Accuracy", "Loss", "Privacy spent"]
    text = page.text + page.words_in("Loss")
    for private in ("train_loss", "bytes_up", "Training samples", "These clients"):
        assert private not in text
    assert "These clients" in Path("run/run.log").read_text()
    for shown in (page.text, result_text(result)):
        assert "epsilon covers model.safetensors and inputs.json, and no other file" in shown
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["epsilon_covers"] == ["model.safetensors", "inputs.json"]


def test_the_covered_files_differ_between_neighbouring_tables_in_the_weights_alone(no_charts):
    Path("schema.yaml").write_text(
        "classes: [a, b, c]\ncolumns: {dose: {range: [0, 99]}, ward: {categories: [x, y, z]}}"
    )
    rows = [f"{n % 3},{n * 7 % 50},{'xy'[n % 2]},{'ab'[n < 30]}" for n in range(60)]
    other = [row if n % 3 else f"0,{99 - n % 7 / 9},z,{'ac'[n % 2]}" for n, row in enumerate(rows)]
    keys = ("data=file", "data.label=outcome", "data.client=site", "data.schema=schema.yaml")
    published = []
    for number, lines in enumerate((rows, other[:-3])):
        Path(f"{number}.csv").write_text("\n".join(["site,dose,ward,outcome", *lines]))
        folder = fedlab.run(*keys, f"data.path={number}.csv", "privacy=dp", "rounds=1").folder
        model = (folder / "model.safetensors").read_bytes()
        header = json.loads(model[8 : 8 + int.from_bytes(model[:8], "little")])
        about = json.loads(header.pop("__metadata__")["fedlab"])
        published.append((header, about, (folder / "inputs.json").read_text()))
    assert published[0] == published[1]
