import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedlab
from fedlab.data.outliers import drawn_in, without_outliers
from tests.helpers import assemble
from tests.nodes import NAMES, Network

pytestmark = pytest.mark.usefixtures("no_charts")
FILES = ("data=file", "data.path=train.csv", "data.test_file=test.csv")


def frame(count, seed):
    rng = np.random.default_rng(seed)
    dose, other = rng.normal(50, 10, count).round(2), rng.normal(size=count).round(2)
    stay = (dose / 5 + rng.normal(0, 0.2, count)).round(2)
    return pd.DataFrame({"dose": dose, "other": other, "stay": stay, "ill": dose > 50})


def keys(label, column=None, extremes=()):
    train = frame(300, 0).drop(columns={"stay", "ill"} - {label})
    for row, value in enumerate(extremes):
        train.loc[row, column] = value
    train.to_csv("train.csv", index=False)
    frame(200, 1)[list(train)].to_csv("test.csv", index=False)
    return *FILES, f"data.label={label}", "clients=3", "rounds=15", "model=linear"


@pytest.mark.parametrize("extremes", [[7.1e6], [-3.3e12], 1e5 + 1e4 * np.arange(12)])
def test_extreme_inputs_neither_flatten_their_column_nor_show_in_its_scale(extremes):
    result = fedlab.run(*keys("ill", "dose", extremes), "out=run", quiet=True)
    assert result.metrics["accuracy"] > 0.8  # the extreme rows' labels are noise
    assert "far from the rest in the column dose" in " ".join(result.summary["notes"])
    stored = json.loads(Path("run/inputs.json").read_text())["profile"]["features"][0]["moments"]
    assert stored["mean"] == pytest.approx(frame(300, 0).dose[len(extremes) :].mean())


def test_an_extreme_target_spoils_no_prediction():
    clean = fedlab.run(*keys("stay"), "train.lr=0.03", quiet=True).metrics
    spoilt = fedlab.run(*keys("stay", "stay", [4.2e7]), "train.lr=0.03", quiet=True).metrics
    assert clean["rmse"] < 0.25
    assert spoilt["rmse"] < 0.6 * frame(200, 1).stay.std()


def test_a_long_tail_of_targets_is_learnt_as_it_is():
    federation = assemble(*keys("stay", "stay", 1e4 + 1e3 * np.arange(12)), "dtype=float64")
    y = federation.data.splits["train"].y
    assert (float(y.mean()), float(y.std(correction=0))) == pytest.approx((0, 1), abs=1e-9)


def test_a_node_tells_moments_without_its_extreme_value():
    Path("data").mkdir()
    network = Network("data=file", "data.label=ill", "rounds=1", guarded=True)
    for seed, name in enumerate(NAMES):
        own = frame(60, seed).drop(columns="stay")
        own.loc[:2, "dose"] += (name == "basel") * 1e6 * np.arange(1, 4)
        own.to_csv(path := f"data/{name}.csv", index=False)
        network.configs[name]["data-path"] = path
    notes = network.run_on_server().summary["notes"]
    assert any(n.startswith("basel") and "far from the rest" in n and "dose" in n for n in notes)
    told = json.loads(Path("served/nodes.json").read_text())["nodes"][0]["profile"]["features"][0]
    assert 45 < told["moments"]["mean"] < 55


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_columns_have_no_outliers(seed):
    rng = np.random.default_rng(seed)
    rare = rng.random(1000) < 0.02
    for column in (
        *(rng.normal(size=30), rng.lognormal(size=1000), rng.integers(0, 4, 50) * 1.0),
        *(rare * 1.0, rare * rng.normal(5000, 2000, 1000), rare * rng.normal(5000, 1, 1000)),
    ):
        assert without_outliers(column) is column


def test_an_outlier_is_found_in_a_column_that_is_mostly_zero():
    column = np.r_[np.zeros(950), np.arange(1, 50), 1e9]
    assert np.flatnonzero(np.isnan(without_outliers(column))).tolist() == [999]


@given(st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=20))
def test_drawing_in_keeps_the_order_and_the_usual_values(values):
    drawn = drawn_in(ordered := np.sort(values))
    assert (np.diff(drawn) >= 0).all()
    assert abs(drawn).max() <= 30
    assert (drawn == ordered)[abs(ordered) <= 9].all()
