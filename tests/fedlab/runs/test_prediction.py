import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import fedlab
from fedlab.cli import commands
from tests.helpers import assemble, samples_of
from tests.tables import HEADER, as_csv, one_file, patients

pytestmark = pytest.mark.usefixtures("no_charts")
REGRESSION = ("data.label=stay", "data.ignore=[outcome]")


def held_out(keys):
    """The rows of the table that a run tests on, found by their ages and incomes."""
    data = assemble(*keys).data
    age, income = (feature.moments for feature in data.profile.features[:2])
    found = {
        (round(a * age.spread + age.mean, 1), round(i, 6))
        for a, i in data.splits["test"].x[:, :2].tolist()
    }
    rows = [
        r
        for r in patients()
        if (r[1], round((r[2] - income.mean) / income.spread, 6) if r[2] else 0) in found
    ]
    assert len(rows) == data.sizes["test"].sum() > 10
    Path("new.csv").write_text(as_csv([row[::-1] for row in rows], HEADER[::-1], delimiter=";"))
    return rows


@pytest.mark.parametrize("method", ["fedavg", "fedrep", "rfl", "fedproto"])
def test_the_test_rows_get_the_logged_scores_without_the_training_file(method):
    keys = (*one_file(), f"method={method}", "model=mlp", "rounds=4")
    result, rows = fedlab.run(*keys, "out=run"), held_out(keys)
    Path("all.csv").unlink()
    found, truth = fedlab.predict("run", "new.csv"), [row[-1] for row in rows]
    assert found.rows == list(range(2, 2 + len(rows)))
    assert np.mean(found.values == truth) == result.metrics["accuracy"]
    loss = metrics.log_loss(truth, found.probabilities, labels=found.classes)
    assert loss == pytest.approx(result.metrics["loss"])


def test_regression_is_scored_and_predicted_in_the_targets_units():
    keys = (*one_file(), *REGRESSION, "model=linear", "rounds=30", "eval.every=0")
    result, truth = fedlab.run(*keys, "out=run"), [row[5] for row in held_out(keys)]
    found = fedlab.predict("run", "new.csv").values
    assert result.metrics["r2"] > 0.9
    for name, score in (
        ("r2", metrics.r2_score),
        ("mae", metrics.mean_absolute_error),
        ("rmse", metrics.root_mean_squared_error),
    ):
        assert result.metrics[name] == pytest.approx(score(truth, found))
    with pytest.raises(fedlab.InputError, match="is for classification"):
        assemble(*keys, "method=rfl")


def test_images_and_arrays_get_the_same_answers():
    keys = ("rounds=3", "data.pool=2", "method=local", "model=linear", "clients=2")
    fedlab.run(*keys, "out=run")
    pixels = (255 * samples_of(assemble("clients=1"), 0, "test")[0][:5].numpy()).astype(np.uint8)
    np.savez("new.npz", x=pixels / 255)
    Path("new").mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray(image[0]).convert("RGB").save(f"new/{index}.png")
    first, again, other = (
        fedlab.predict("run", f, client=c) for f, c in (("new.npz", 0), ("new", 0), ("new", 1))
    )
    assert again.probabilities == pytest.approx(first.probabilities, abs=1e-6)
    assert other.probabilities != pytest.approx(first.probabilities, abs=1e-3)
    np.savez("raw.npz", x=pixels)
    for file, client, message in (
        ("new", None, "Add --client"),
        ("new", "z", "no client 'z'"),
        ("raw.npz", 0, "from 0 to 1"),
    ):
        with pytest.raises(fedlab.InputError, match=message):
            fedlab.predict("run", file, client=client)


def test_the_command_warns_of_new_categories_writes_no_formula_and_overwrites_nothing(capsys):
    fedlab.run(
        *one_file(as_csv(patients()).replace("home", "=1+1")),
        "rounds=40",
        "eval.every=0",
        "out=run",
    )
    Path("new.csv").write_text("Age,income,ward,smoker\n21,,roof,\n")
    assert commands.main(["predict", "run", "new.csv", "--out", "out.csv"]) == 0
    assert "No training row had ward = roof" in capsys.readouterr().err
    assert list(csv.reader(Path("out.csv").read_text().splitlines()))[1][:2] == ["2", "'=1+1"]
    assert commands.main(["predict", "run", "new.csv", "--out", "out.csv"]) == 2
    Path("new.csv").write_text("age,ward,smoker\n21,none,\n")
    assert commands.main(["predict", "run", "new.csv"]) == 2
    assert "no column income" in capsys.readouterr().err


def test_new_rows_that_do_not_show_their_decimal_mark_and_anothers_weights_are_refused():
    fedlab.run(*one_file(), "method=local", "model=mlp", "rounds=1", "out=run")
    Path("new.tsv").write_text("age\tincome\tward\tsmoker\n21\t1.234\tnone\t\n")
    with pytest.raises(fedlab.InputError, match=r"is 1\.234 or 1234"):
        fedlab.predict("run", "new.tsv", client="basel")
    with pytest.raises(fedlab.InputError, match="another client"):
        fedlab.predict(
            "run", "all.csv", client="basel", weights="run/personal/client-1.safetensors"
        )


def test_a_single_row_in_other_units_is_named(capsys):
    fedlab.run(*one_file(), "model=linear", "rounds=1", "out=run", quiet=True)
    row = patients()[3]
    for age, is_named in ((row[1], False), (365 * row[1], True)):
        Path("new.csv").write_text(as_csv([[row[0], age, *row[2:]]]))
        capsys.readouterr()
        fedlab.predict("run", "new.csv")
        assert ("in row 2, and about" in capsys.readouterr().err) == is_named


def test_a_column_of_clients_chooses_no_model_under_another_partition():
    text = as_csv([[n % 3, *row[1:]] for n, row in enumerate(patients())])
    fedlab.run(*one_file(text), "method=local", "partition=iid", "rounds=1", "out=run")
    with pytest.raises(fedlab.InputError, match="Add --client"):
        fedlab.predict("run", "all.csv")


def test_multitask_gives_the_scores_of_any_regression():
    keys = (*one_file(), *REGRESSION, "method=multitask", "model.rank=2", "rounds=5")
    result, truth = fedlab.run(*keys, "out=run"), [row[5] for row in held_out(keys)]
    found = fedlab.predict("run", "new.csv").values
    assert result.metrics["r2"] == pytest.approx(metrics.r2_score(truth, found))
    assert result.metrics["mae"] == pytest.approx(metrics.mean_absolute_error(truth, found))


def test_a_rare_flag_that_training_had_gets_no_warning(capsys):
    rows = [[n % 7, int(n % 600 == 0), n % 2] for n in range(3000)]
    Path("t.csv").write_text(as_csv(rows, ["a", "flag", "y"]))
    fedlab.run("data=file", "data.path=t.csv", "data.label=y", "rounds=1", "out=run", quiet=True)
    capsys.readouterr()
    assert len(fedlab.predict("run", "t.csv").values) == 3000
    assert not capsys.readouterr().err


def test_a_model_that_cannot_take_a_single_row_is_named():
    Path("net.py").write_text(
        "from torch import nn\nclass Net(nn.Linear):\n"
        "    def forward(self, x):\n"
        "        if len(x) == 1: raise ValueError('it needs more than 1 value')\n"
        "        return super().forward(x)\n"
        "def build(shape, classes): return Net(shape[0], classes)"
    )
    fedlab.run(*one_file(), "model=custom", "model.factory=net.py:build", "rounds=1", "out=run")
    Path("new.csv").write_text(as_csv(patients()[:1]))
    with pytest.raises(fedlab.InputError, match=r"fails on these 1 samples.*more than 1 value"):
        fedlab.predict("run", "new.csv")
