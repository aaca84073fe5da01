"""Which earlier runs a sweep uses again."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

import fedlab
from fedlab.runs.result import versions
from fedlab.tasks.lookup import load_data
from tests.helpers import contents
from tests.promises.stored import ARCHIVES, SWEEP

pytestmark = pytest.mark.usefixtures("no_charts", "no_drawing")
SMALL = ("rounds=1", "data.max_train=60", "clients=2", "workers=1", "out=study")
FACTORY = """
from pathlib import Path
from torch import nn

def build(shape, classes):
    width, kind = Path("width.txt").read_text().split()
    layers = nn.Linear(64, int(width)), getattr(nn, kind)(), nn.Linear(int(width), classes)
    return nn.Sequential(nn.Flatten(), *layers)
"""


@pytest.fixture(autouse=True)
def no_page(monkeypatch):
    monkeypatch.setattr("fedlab.sweeps.page.render_comparison", lambda *_: "")


def edit_summary(folder, **entries):
    path = Path(folder, "summary.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def names(results):
    return [each.folder.name for each in results]


@pytest.fixture
def custom():
    Path("model.py").write_text(FACTORY)
    Path("width.txt").write_text("2 ReLU")
    return (*SMALL, "model=custom", "model.factory=model.py:build")


@pytest.mark.parametrize("other", ["30 ReLU", "2 Tanh"])
def test_a_model_that_changed_through_another_file_is_run_anew(custom, other):
    (first,) = fedlab.sweep(*custom)
    before = contents(first.folder)
    Path("width.txt").write_text(other)
    second, _ = fedlab.sweep(*custom, "seed=0,1")
    assert second.summary["architectures"][0]["weights"] == 75 * int(other.split()[0]) + 10
    assert second.metrics != first.metrics
    rows = fedlab.compare("study").rows
    assert sorted(row["seeds"] for row in rows) == [1, 2]
    assert len({row["setting"] for row in rows}) == 2
    Path("width.txt").write_text("2 ReLU")
    assert fedlab.sweep(*custom) == [first]
    assert contents(first.folder) == before


@pytest.mark.parametrize("status", ["completed", "interrupted"])
def test_other_libraries_make_it_run_anew(status):
    (first,) = fedlab.sweep(*SMALL)
    edit_summary(first.folder, status=status, versions=versions() | {"torch": "1.0"})
    (second,) = fedlab.sweep(*SMALL)
    assert second.folder.name == f"{first.folder.name}_v2"
    assert fedlab.sweep(*SMALL) == [second]
    labels = [row["setting"] for row in fedlab.compare("study").rows]
    assert ("fedavg version.torch=1.0" in labels) == (status == "completed")


def test_a_library_that_the_users_code_imports_counts_too(custom):
    Path("model.py").write_text("import yaml" + FACTORY)
    (first,) = fedlab.sweep(*custom)
    provenance = first.summary["provenance"]
    provenance["libraries"]["PyYAML"] += ".old"
    edit_summary(first.folder, provenance=provenance)
    assert fedlab.sweep(*custom)[0].folder != first.folder


@pytest.fixture
def old():
    """The names of the runs in a sweep of the first release."""
    with tarfile.open(ARCHIVES / "0.1.0.tar.xz") as tar:
        wanted = [each for each in tar if each.name.startswith(("sweep/", "patients"))]
        tar.extractall(members=wanted, filter="data")
    for folder in Path("sweep").iterdir():
        edit_summary(folder, versions=versions() | {"fedlab": "0.1.0"})
    return sorted(path.name for path in Path("sweep").iterdir())


def test_an_old_sweep_is_resumed_and_takes_more_seeds(old):
    assert "from release 0.1.0" in " ".join(fedlab.compare("sweep").notes)
    edit_summary(f"sweep/{old[0]}", status="running")
    results = fedlab.sweep(*SWEEP, "seed=0,1,2")
    assert sorted(set(names(results)) & set(old)) == old
    table = fedlab.compare("sweep")
    assert [(row["setting"], row["seeds"]) for row in table.rows] == [("fedavg", 3), ("local", 3)]
    assert "0.1.0" not in " ".join(table.notes)


def test_old_and_new_settings_of_one_seed_share_their_test_rows(old):
    keys = (*SWEEP, "method=fedavg,fedprox", "method.mu=0", "seed=0")
    fedlab.sweep(*keys)
    (row,) = (r for r in fedlab.compare("sweep").rows if r["setting"].startswith("fedprox"))
    assert (row["pairs"], row["difference"]) == (1, pytest.approx(0, abs=1e-12))


@pytest.mark.parametrize("change", ["regrouped", "failed clients", "libraries", "another default"])
def test_an_old_run_that_is_not_right_is_run_anew_and_kept_apart(old, change, monkeypatch):
    folder = Path("sweep", old[0])
    if change == "regrouped":
        monkeypatch.setattr(
            "fedlab.rounds.federation.load_data",
            lambda config: replace(load_data(config), regrouped=True),
        )
    elif change == "failed clients":
        row = json.loads((folder / "metrics.jsonl").read_text()) | {"failed_clients": 2}
        (folder / "metrics.jsonl").write_text(json.dumps(row) + "\n")
    elif change == "libraries":
        edit_summary(folder, versions=versions() | {"numpy": "1.0"})
    else:
        config = folder / "config.yaml"
        config.write_text(config.read_text().replace("lr: 0.1", "lr: 0.7"))
    before = contents(folder)
    (new,) = fedlab.sweep(*SWEEP, "method=fedavg", "seed=0")
    assert new.folder.name not in old
    assert contents(folder) == before
    (row,) = (r for r in fedlab.compare("sweep").rows if "protocol=2" in r["setting"])
    assert "quorum" not in row["setting"]
    assert (row["seeds"], row["mean"], row["pairs"]) == (1, new.metrics["accuracy"], 0)
