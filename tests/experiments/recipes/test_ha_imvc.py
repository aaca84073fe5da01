import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import fedlab
from centralized.ha_imvc import HAIMVC, clustering_accuracy, make_missing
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
        (True, None, ["data.label=kind"], "differ in their rows"),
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
