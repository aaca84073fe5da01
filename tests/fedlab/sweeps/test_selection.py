"""What `compare` pairs and selects, on copies of one run whose records are written by hand."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import fedlab
from fedlab.config.overrides import flatten


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    keys = ("rounds=1", "model=linear", "data.max_train=60", "clients=2", "data.validation=0.2")
    return fedlab.run(*keys, f"out={tmp_path_factory.mktemp('template')}/run").folder


@pytest.fixture
def add(template, monkeypatch):
    monkeypatch.setattr("fedlab.sweeps.page.render_comparison", lambda *_: "")

    def add(seed, lr=0.1, keys=(), summary=(), **metrics):
        folder = shutil.copytree(template, f"runs/{len(list(Path().glob('runs/*')))}")
        config = dict(flatten(yaml.safe_load(Path(folder, "config.yaml").read_text())))
        config |= {"seed": seed, "train.lr": lr, **dict(keys)}
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
        content = json.loads(Path(folder, "summary.json").read_text())
        content |= {"test_set": f"of seed {seed}", "learnt": True, **dict(summary)}
        content["metrics"] |= metrics
        Path(folder, "summary.json").write_text(json.dumps(content))

    return add


def compare(**options):
    return fedlab.compare("runs", out="table", **options)


@pytest.mark.parametrize(
    ("bad", "column"),
    [
        ({"summary": {"status": "failed"}}, "failed"),
        ({"summary": {"status": "running"}}, "unfinished"),
        ({"unscored_clients": 1, "val_accuracy": 1, "accuracy": 1}, "failed"),
    ],
)
def test_a_setting_that_did_not_complete_on_every_seed_cannot_win(add, bad, column):
    for seed in range(3):
        add(seed, 0.1, val_accuracy=0.6, accuracy=0.6)
        add(seed, 9.0, **(bad if seed else {"val_accuracy": 0.9, "accuracy": 0.9}))
    (row,) = compare(select="val_accuracy").rows
    assert (row["setting"], row["seeds"], row["mean"]) == ("fedavg train.lr=0.1", 3, 0.6)
    table = compare()
    assert [(row["seeds"], row[column]) for row in table.rows] == [(3, 0), (1, 2)]
    assert "| 2 of 3 " in table.markdown
    assert (table.rows[1]["difference"] is None) == (column == "failed")


def test_nothing_is_selected_if_every_setting_failed_and_a_repeat_mends_a_failure(add):
    add(0)
    add(1, summary={"status": "failed"})
    with pytest.raises(fedlab.InputError, match="cannot be selected"):
        compare(select="val_accuracy")
    add(1)
    assert compare(select="val_accuracy").rows[0]["seeds"] == 2


@pytest.mark.parametrize("name", ["val_perplexity", "val_neg_log_loss", "val_gap"])
def test_an_unknown_direction_is_refused_until_it_is_given(add, name):
    add(0, 1.0, **{name: 5})
    add(0, 2.0, **{name: 50})
    with pytest.raises(fedlab.InputError, match="not known whether a high or a low"):
        compare(select=name)
    for direction, lr in (("min", 1.0), ("max", 2.0)):
        assert compare(select=name, direction=direction).rows[0]["setting"].endswith(f"={lr}")
    with pytest.raises(fedlab.InputError, match="contradicts"):
        compare(select="val_loss", direction="max")


@pytest.mark.parametrize(("higher", "lr"), [(False, 1.0), (True, 2.0)])
def test_a_declared_direction_is_followed(add, higher, lr):
    for rate, score in ((1.0, 5), (2.0, 50)):
        add(0, rate, summary={"higher_is_better": {"val_own": higher}}, val_own=score)
    assert compare(select="val_own").rows[0]["setting"].endswith(f"={lr}")


@pytest.mark.parametrize(
    ("same", "mean", "rates"),
    [
        ({}, 0.5, "1.0,2.0"),
        ({"summary": {"test_set": ""}}, 0.5, "1.0,2.0"),
        ({"summary": {"test_set": "one file"}}, 0.8, "2.0"),
        ({"summary": {"test_set": ""}, "keys": {"partition.seed": 3}}, 0.8, "2.0"),
        ({"keys": {"data.name": "mnist"}}, 0.8, "2.0"),
    ],
)
def test_seeds_choose_together_only_if_they_share_their_test_rows(add, same, mean, rates):
    for seed, lr, validation in ((0, 1.0, 0.6), (0, 2.0, 0.5), (1, 1.0, 0.1), (1, 2.0, 0.9)):
        add(seed, lr, val_accuracy=validation, accuracy=0.2 if lr == 1 else 0.8, **same)
    (row,) = compare(select="val_accuracy").rows
    assert (row["mean"], row["setting"]) == (pytest.approx(mean), f"fedavg train.lr={rates}")


def test_a_key_that_changes_the_test_rows_cannot_be_tuned(add):
    add(0)
    add(0, keys={"data.pool": 2}, summary={"test_set": "the same rows, pooled"})
    assert len(compare(select="val_loss", tune="data.pool").rows) == 1
    add(0, keys={"data.test": 0.5}, summary={"test_set": "other rows"})
    with pytest.raises(fedlab.InputError, match="different test rows on seed 0"):
        compare(select="val_loss", tune="data.*")


@pytest.mark.parametrize(
    ("other", "metric", "pairs"),
    [
        ({}, "robust_accuracy", 1),
        ({"summary": {"personalised": True}}, "accuracy", 0),
        ({"summary": {"test_set": "another"}}, "accuracy", 0),
        ({"summary": {"classes": []}}, "loss", 0),
        ({"summary": {"attack": "weaker"}}, "robust_accuracy", 0),
        ({"summary": {"attack": "weaker"}}, "accuracy", 1),
        ({"keys": {"eval.attack.restarts": 5}}, "robust_accuracy", 0),
        ({"keys": {"clients": 1}}, "accuracy", 1),
        ({"keys": {"clients": 1}}, "client_accuracy", 0),
        ({"keys": {"protocol": 1}, "summary": {"test_set": ""}}, "accuracy", 0),
    ],
)
def test_only_scores_that_were_taken_in_the_same_way_are_paired(add, other, metric, pairs):
    add(0, 1.0, robust_accuracy=0.1)
    add(0, 2.0, robust_accuracy=0.2, **other)
    assert sum(r["pairs"] for r in compare(metric=metric, baseline="train.lr=1.0").rows) == pairs
