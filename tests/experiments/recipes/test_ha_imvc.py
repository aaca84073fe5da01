import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import fedlab
from centralized.ha_imvc import HAIMVC, clustering_accuracy, make_missing
from experiments.recipes.ha_imvc import baselines
from tests.helpers import RECIPES
from tests.tables import as_csv

pytestmark = pytest.mark.usefixtures("no_drawing")
CLASSES, _rng = np.arange(90) % 3, np.random.default_rng(0)
WHOLE = [(3 * np.eye(3, d)[CLASSES] + _rng.standard_normal((90, d)) / 2).round(4) for d in (4, 3)]
VIEWS = make_missing(WHOLE, 0.3, random_state=1)
KEYS = ("method=ha_imvc", "workers=1", "method.repeats=1", "method.baselines=false")


def tables(by_id, folder="views"):
    Path(folder).mkdir()
    for name, x in zip("ab", VIEWS):
        header = [f"{name}{n}" for n in range(x.shape[1])]
        rows = [[None if np.isnan(v) else v for v in row] for row in x.tolist()]
        if by_id:  # in another order, and without the missing ones
            rows = [[n + 1, *r, "xyz"[n % 3]] for n, r in enumerate(rows) if r[0] is not None][::-1]
            header = ["Patient", *header, "Kind"]
        Path(folder, f"{name}.csv").write_text(as_csv(rows, header))
    keys = ["data.id=patient", "data.label=kind"] if by_id else ["method.clusters=3"]
    return [f"data.path={folder}", *keys]


def archive():
    np.savez("views.npz", a=VIEWS[0], b=VIEWS[1], y=CLASSES)
    return ["data.path=views.npz"]


def matlab():
    cells = np.empty((1, 2), object)
    cells[0, 0], cells[0, 1] = (x.T for x in VIEWS)
    savemat("views.mat", {"X": cells, "Y": CLASSES + 1})
    return ["data.path=views.mat"]


@pytest.mark.parametrize("save", [lambda: tables(True), lambda: tables(False), archive, matlab])
def test_every_kind_of_file_gives_the_librarys_clusters_and_predicts_them(save):
    result = fedlab.run(*KEYS, *(keys := save()), "out=run")
    model = HAIMVC.load("run/model.safetensors")
    expected = HAIMVC(**model.get_params()).fit_predict(VIEWS).tolist()
    lines = list(csv.DictReader(Path("run/clusters.csv").read_text("utf-8-sig").splitlines()))
    assert [(int(r["sample"]), int(r["cluster"])) for r in lines] == list(enumerate(expected, 1))
    assert result.metrics.get("accuracy", 1) == clustering_accuracy(CLASSES, expected) == 1
    assert fedlab.predict("run", keys[0].partition("=")[2]).values.tolist() == expected


def test_baselines_and_ablations_are_scored_on_the_same_gaps():
    result = fedlab.run(*KEYS[:2], *archive(), "method.repeats=2", "data.missing=0.4")
    rows = {row[0]: row for row in result.summary["tables"][0]["rows"]}
    accuracies = {name: float(row[2].split()[0]) for name, row in rows.items()}
    assert len(rows) == 8
    assert accuracies["Spectral clustering"] > 95 > 80 > accuracies["k-means, one view"]
    for name, row in list(rows.items())[1:]:
        gain = accuracies[name] - accuracies["HA-IMVC"]
        assert float(row[4].split()[0]) == pytest.approx(gain, abs=0.11)
    assert "40% of the (sample, view) cells" in result.summary["text"]


def test_the_bundled_views_need_no_file():
    assert fedlab.run(*RECIPES["ha_imvc"], "workers=1").metrics["accuracy"] > 0.4


@pytest.mark.parametrize(
    ("by_id", "spoil", "keys", "message"),
    [
        (True, None, ["data.id=patient"], "how many clusters"),
        (False, lambda t: t + "1,2,3,4\n", None, "differ in their rows"),
        (True, lambda t: t + t.splitlines()[1], ["data.label=kind"], "missing or repeated"),
        (True, lambda t: t + t.splitlines()[1], None, "missing or repeated"),
        (True, lambda t: t.replace(",x", ",y"), None, "another view has another kind"),
        (False, lambda t: t.replace(",,,", "1.5,,,", 1), None, "column a1 is empty"),
        (False, lambda t: t.replace("a3", "label"), None, "has a column label"),
        (False, None, ["method.clusters=3", "data.views=[c]"], "no view c"),
        (False, None, ["method.clusters=3", "data.ignore=[a9]"], "there is no a9"),
        (False, None, ["method.clusters=3", "data.missing=0.6"], "leave a sample no view"),
    ],
)
def test_bad_input_is_named(by_id, spoil, keys, message):
    path, *own = tables(by_id)
    if spoil:
        Path("views/a.csv").write_text(spoil(Path("views/a.csv").read_text()))
    with pytest.raises(fedlab.InputError, match=message):
        fedlab.run(*KEYS, path, *(keys or own))


def test_labels_left_in_the_last_column_are_noticed():
    Path("views").mkdir()
    for name, x in zip("ab", WHOLE):
        np.savetxt(f"views/{name}.csv", np.c_[x, CLASSES], delimiter=",")
    with pytest.raises(fedlab.InputError, match=r"data\.label=last"):
        fedlab.run(*KEYS, "data.path=views", "method.clusters=3")
    assert (
        fedlab.run(*KEYS, "data.path=views", "data.label=last", "out=run").metrics["accuracy"] == 1
    )
    labelled = fedlab.predict("run", "views").values
    for name, x in zip("ab", WHOLE):
        np.savetxt(f"views/{name}.csv", x, delimiter=",")
    assert fedlab.predict("run", "views").values.tolist() == labelled.tolist()


def test_labels_may_have_a_table_of_their_own():
    path, _ = tables(False)
    Path("views/classes.csv").write_text(as_csv([["xyz"[c]] for c in CLASSES], ["kind"]))
    assert fedlab.run(*KEYS, path, "data.label=kind", "out=run").metrics["accuracy"] == 1
    assert clustering_accuracy(CLASSES, fedlab.predict("run", "views").values) == 1


def test_identifiers_and_masks_never_become_views():
    arrays = {"a": VIEWS[0], "b": VIEWS[1], "y": CLASSES, "patient": 500 + np.arange(90)}
    np.savez("views.npz", **arrays, mask=np.ones((90, 2)))
    with pytest.raises(fedlab.InputError, match="patient looks like labels or identifiers"):
        fedlab.run(*KEYS, "data.path=views.npz")
    keys = (*KEYS, "data.path=views.npz", "data.id=patient")
    with pytest.raises(fedlab.InputError, match="mask looks like a mask"):
        fedlab.run(*keys)
    result = fedlab.run(*keys, "data.ignore=[mask]", "out=run")
    assert [row[0] for row in result.summary["tables"][-1]["rows"]] == ["a", "b"]
    assert fedlab.predict("run", "views.npz").rows[:2] == ["500", "501"]

    Path("views").mkdir()
    rows = [[n, *row] for n, row in enumerate(WHOLE[1].tolist())]
    Path("views/a.csv").write_text(as_csv(rows, ["patient", "p", "q", "r"]))
    with pytest.raises(fedlab.InputError, match="patient counts the rows"):
        fedlab.run(*KEYS, "data.path=views", "method.clusters=3")


def test_one_hot_labels_are_named():
    np.savez("views.npz", a=VIEWS[0], b=VIEWS[1], y=np.eye(3)[CLASSES])
    with pytest.raises(fedlab.InputError, match="not be one-hot"):
        fedlab.run(*KEYS, "data.path=views.npz")


def shuffled_tables(ids, names=("patient", "patient"), folder="views"):
    """Both tables have all the rows, so their positions would fit."""
    Path(folder).mkdir()
    for seed, (view, name, x) in enumerate(zip("ab", names, WHOLE)):
        rows = [[ids[n], *x[n].tolist()] for n in np.random.default_rng(seed).permutation(len(ids))]
        header = [name, *(f"{view}{n}" for n in range(x.shape[1]))]
        Path(folder, f"{view}.csv").write_text(as_csv(rows, header))
    return (*KEYS, "data.path=views", "method.clusters=3", "out=run")


@pytest.mark.parametrize(
    ("form", "names", "keys"),
    [
        ("P{:03}", ("patient", "patient"), []),
        ("P{:03}", ("patient", "patient"), ["data.ignore=[patient]"]),
        ("5{:03}", ("Patient", "patient"), []),
        ("5{:03}", ("nummer", "nummer"), []),
        ("{:03}-A", ("patient_id", "Subject"), []),
    ],
)
def test_tables_in_other_orders_are_matched_by_their_identifiers(form, names, keys):
    ids = [form.format(n) for n in range(90)]
    result = fedlab.run(*shuffled_tables(ids, names), *keys)
    model = HAIMVC.load("run/model.safetensors")
    expected = HAIMVC(**model.get_params()).fit(WHOLE)
    np.testing.assert_allclose(model.embedding_, expected.embedding_, atol=1e-9)
    assert "names the samples" in " ".join(result.summary["notes"])
    shuffled_tables(ids[:4], names, "new")
    new = fedlab.predict("run", "new")
    assert (new.rows, new.values.tolist()) == (ids[:4], expected.labels_[:4].tolist())


def test_tables_whose_orders_differ_are_never_matched_by_position():
    keys = shuffled_tables([f"P{n}" for n in range(90)])
    np.savetxt("views/c.csv", WHOLE[0], delimiter=",")
    with pytest.raises(fedlab.InputError, match=r"c\.csv has no column patient"):
        fedlab.run(*keys)


def test_repeated_identifiers_in_the_same_order_leave_the_rows_as_they_are():
    Path("views").mkdir()
    for view, x in zip("ab", WHOLE):
        rows = [[n // 2, *row] for n, row in enumerate(x.tolist())]
        header = ["patient", *(f"{view}{n}" for n in range(x.shape[1]))]
        Path(f"views/{view}.csv").write_text(as_csv(rows, header))
    fedlab.run(*KEYS, "data.path=views", "method.clusters=3", "out=run")
    model = HAIMVC.load("run/model.safetensors")
    assert [len(mean) for mean in model.means_] == [4, 3]
    assert clustering_accuracy(CLASSES, model.labels_) == 1


@pytest.mark.parametrize("filler", [0, -999])
def test_filler_rows_are_refused_until_a_key_says_what_they_are(filler):
    a, b = (np.nan_to_num(x, nan=filler) for x in VIEWS)
    np.savez("filled.npz", a=a, b=b, y=CLASSES)
    with pytest.raises(fedlab.InputError, match=r"view a has \d+ rows.*data\.filler_rows=missing"):
        fedlab.run(*KEYS, "data.path=filled.npz")
    result = fedlab.run(*KEYS, "data.path=filled.npz", "data.filler_rows=missing", "out=run")
    assert result.metrics == fedlab.run(*KEYS, *archive(), "out=nan").metrics
    assert Path("run/clusters.csv").read_bytes() == Path("nan/clusters.csv").read_bytes()
    assert clustering_accuracy(CLASSES, fedlab.predict("run", "filled.npz").values) == 1
    with pytest.raises(fedlab.InputError, match="look like fillers"):
        fedlab.predict("nan", "filled.npz")
    kept = fedlab.run(*KEYS, "data.path=filled.npz", "data.filler_rows=observed", "out=kept")
    assert " 0% of the (sample, view) cells" in kept.summary["text"]


def test_the_spectral_baseline_goes_on_to_more_neighbours_while_they_help(monkeypatch):
    def clusters(graph, **options):
        """Right for a share of the samples that peaks at 60 neighbours in each of two graphs."""
        count = next(asked)
        return np.where(np.arange(90) < 90 - abs(count - 60) // 2, CLASSES, 0)

    asked = iter([5, 10, 30, 5, 10, 30, 60, 60, 120, 120])
    monkeypatch.setattr(baselines, "spectral_clustering", clusters)
    result = fedlab.run(*KEYS[:3], *archive(), "method.iterations=1")
    rows = {row[0]: row for row in result.summary["tables"][0]["rows"]}
    assert rows["Spectral clustering"][1:3] == ["60 neighbours by view", "100.0"]
    assert not list(asked)
