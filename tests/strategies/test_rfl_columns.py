"""RFL on tables. The printed rules are read by pandas, on the table as the user saved it."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import fedlab
from centralized.rfl.conditions import Conditions
from fedlab import InputError
from fedlab.core.disclosure import as_range
from fedlab.core.payload import under
from fedlab.core.screening import Refused
from fedlab.data.preprocessing import Profile
from fedlab.readers.dataset import Column
from fedlab.wire import codec, roster
from fedlab.wire.folding import unfold
from tests.helpers import assemble, rows_of, trained
from tests.nodes import NAMES, Network, is_training

pytestmark = pytest.mark.usefixtures("no_charts")
RULE = re.compile(r"IF (.*) THEN (\w+) \(covers (.*), right in (.*)\)")


def patients(count, seed=0, sites=NAMES):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(30, 80, count),
            "dose": rng.normal(0.4, 0.2, count).round(1),
            "iron": rng.normal(9000, 2500, count).round(),
            "pain": rng.choice(["typical", "dull", "sharp"], count),
            "site": rng.choice(sites, count),
        }
    )
    ill = (frame.age > 54) & (frame.pain != "dull") | (frame.dose > 0.6)
    frame["state"] = np.where(ill ^ (rng.random(count) < 0.05), "ill", "well")
    frame.loc[rng.random(count) < 0.15, "dose"] = np.nan
    return frame


def table(train=None, test=None):
    (patients(240) if train is None else train).to_csv("train.csv", index=False)
    (patients(150, 1) if test is None else test).to_csv("test.csv", index=False)
    files = ("data=file", "data.path=train.csv", "data.test_file=test.csv")
    return "method=rfl", *files, "data.label=state", "data.client=site", "model=mixed_mlp"


def fires(rule, frame):
    found = np.ones(len(frame), bool)
    for name, relation, value in (words.split() for words in rule.split(" AND ")):
        cells = frame[name]
        if relation == "is":
            found &= cells.isna() == (value == "missing")
        elif relation in ("=", "!="):
            found &= cells.notna() & ((cells == value) == (relation == "="))
        else:
            found &= cells > float(value) if relation == ">" else cells <= float(value)
    return np.asarray(found)


def printed(folder):
    return RULE.findall((folder / "rules.txt").read_text())


def test_the_printed_rules_and_their_figures_hold_on_the_users_own_table():
    run = fedlab.run(*table(), "rounds=3", quiet=True)
    train, test, rules = patients(240), patients(150, 1), printed(run.folder)
    assert {label for _, label, *_ in rules} == {"ill", "well"}
    assert any(re.fullmatch(r"age > 5\d AND pain != dull", rule) for rule, *_ in rules[:8])
    for rule, label, covers, right in rules:
        fired, own = fires(rule, test), (test.state == label).to_numpy()
        assert covers == f"{fired[own].mean():.0%}"
        assert right == (f"{own[fired].mean():.0%}" if fired.sum() >= 5 else "too few rows to say")
        assert train[fires(rule, train)].groupby(["site", "state"]).size().max() >= 5
    assert "THEN ill" in (run.folder / "report.html").read_text()


def test_predict_says_which_rules_fired_and_gives_the_scored_answers():
    run, test = fedlab.run(*table(), "rounds=3", quiet=True), patients(150, 1)
    said = fedlab.predict(run.folder, "test.csv")
    assert (said.values == test.state).mean() == pytest.approx(run.metrics["accuracy"])
    test.loc[:20, "iron"] = test.loc[10:30, "age"] = np.nan  # which no training row lacks
    test.loc[25:40, "pain"] = np.nan
    test.to_csv("new.csv", index=False)
    said, rules = fedlab.predict(run.folder, "new.csv"), printed(run.folder)
    fired = {(rule, label): fires(rule, test) for rule, label, *_ in rules}
    for row, answer in enumerate(said.values):
        for column, is_for in (("rules_for", True), ("rules_against", False)):
            wanted = [r for r, on in fired.items() if on[row] and (r[1] == answer) == is_for]
            assert said.details[column][row] == "; ".join(f"IF {r} THEN {c}" for r, c in wanted)
    assert said.to_csv().startswith("row,prediction,rules_for,rules_against,p(ill)")


@given(st.floats(-1e6, 1e6), st.integers(-4, 4), st.sampled_from(["float32", "float64"]))
def test_a_value_on_a_threshold_is_not_above_it(offset, power, dtype):
    values = np.array([float(f"{round(offset) + k}e{power}") for k in (*range(-6, 7), 5)])
    profile = Profile.of(columns := [Column("x", None)], values[:, None], None)
    x = torch.from_numpy(profile.transform(columns, values[:, None], dtype))
    conditions = Conditions(profile, x)
    rules = torch.from_numpy(conditions.on(np.array([0]))[:, None])
    for rule, fired in zip(rules.tolist(), conditions.fire(x, rules).T.tolist()):
        assert fired == fires(conditions.text(rule), pd.DataFrame({"x": values})).tolist()


@given(st.integers(0, 80), st.integers(1, 9))
def test_ranges_hold_their_counts_and_never_single_out_a_few_rows(total, least):
    counts = torch.arange(total + 1)
    low, high = as_range(counts, torch.tensor(total), least)
    ranges = sorted(set(zip(low.tolist(), high.tolist())))
    assert [n for a, b in ranges for n in range(a, b + 1)] == counts.tolist()
    assert ((low <= counts) & (counts <= high)).all()
    assert (len(ranges) == 1) == (total < least)
    assert all(min(least, (total + 1) // 2) <= b - a + 1 <= 2 * least for a, b in ranges)


def test_with_one_client_and_exact_counts_the_vote_is_scikit_learns_discriminant():
    frame = patients(255 * 2, sites=["one"]).assign(state=["ill", "well"] * 255)
    frame["age"] += 12 * (frame.state == "ill")
    keys = ("method.min_rows=1", "method.kept=3", "method.ridge=0.05", "dtype=float64")
    run = trained(*table(frame, patients(30, 1, ["one"])), *keys, "model=linear", rounds=3)
    vote, train = under("vote", run.engine.states[0].read(np.array([0]))), run.data.splits["train"]
    f = run.strategy.conditions.fire(train.x, vote["rules"][0]).double().numpy()

    class Ridge:
        def fit(self, rows):
            self.covariance_ = np.cov(rows.T, bias=True) + 0.05 * np.eye(rows.shape[1])

    theirs = LinearDiscriminantAnalysis("lsqr", covariance_estimator=Ridge()).fit(f, train.y)
    ours = f @ vote["weights"][0].numpy() + vote["bias"][0].numpy()
    assert ours[:, 1] - ours[:, 0] == pytest.approx(theirs.decision_function(f), abs=0.06)
    assert np.abs(ours[:, 1] - ours[:, 0]).max() > 1


def test_rules_lift_small_clients_and_permuted_ones_do_not():
    sites = [f"s{n}" for n in range(12)]
    keys = (*table(patients(360, 0, sites), patients(600, 1, sites)), "model=mlp")

    def scores(*more):
        return trained(*keys, "train.lr=0.3", *more, rounds=25).evaluate(25)[0]

    local = scores("method=local")
    assert scores("method.share=0") == local
    assert scores()["accuracy"] > local["accuracy"] + 0.01
    assert scores("method.ablation=permuted")["accuracy"] < local["accuracy"]


def test_the_messages_end_and_do_not_depend_on_the_models():
    def traffic(*keys):
        rows = rows_of(fedlab.run(*table(), *keys, "rounds=5", quiet=True).folder)
        return [row["bytes_up"] + row["bytes_down"] for row in rows]

    assert (sent := traffic("model=linear")) == traffic("model=mlp", "model.hidden=[99]")
    assert [bool(each) for each in sent] == [True, True, True, False, False]


@pytest.mark.parametrize("keys", [(), ("fraction=0.5", "method.candidates=20", "method.length=3")])
def test_it_keeps_the_contracts(keys):
    sites = [f"s{n}" for n in range(4)]
    files = table(patients(200, 0, sites), patients(40, 1, sites))
    assert set(fedlab.check(*files, *keys).values()) == {None}


def on_nodes(monkeypatch, frame, *more):
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)
    keys = ("method=rfl", "data=file", "data.label=state", "model=linear", "rounds=3")
    network = Network(*keys, "dtype=float64", "data.test=0.4", *more, guarded=True)
    Path("data").mkdir()
    for name, rows in frame.groupby("site"):
        rows.drop(columns="site").to_csv(f"data/{name}.csv", index=False)
        network.configs[name]["data-path"] = f"data/{name}.csv"
    return network


def test_real_nodes_equal_a_simulation_and_their_ranges_hold_its_figures(monkeypatch):
    network = on_nodes(monkeypatch, patients(450))
    deployed, local = network.run_on_server(), fedlab.run(*network.keys, "data.path=data")
    assert deployed.metrics["loss"] == pytest.approx(local.metrics["loss"], abs=1e-8)
    ours, exact = (json.loads((r.folder / "rules.json").read_text()) for r in (deployed, local))
    for told, true in zip(ours["rules"], exact["rules"], strict=True):
        assert told["rule"] == true["rule"]
        for name in (name for name in ("test_coverage", "test_precision") if told[name]):
            assert told[name][0] <= true[name][0] <= told[name][1] > told[name][0]
    keys = {"client": "geneva", "weights": network.model_of(1)}
    there = fedlab.predict(deployed.folder, "data/basel.csv", **keys)
    here = fedlab.predict(local.folder, "data/basel.csv", client="geneva")
    assert there.details == here.details
    assert there.probabilities == pytest.approx(here.probabilities, abs=1e-8)
    (network.model_of(1).parent / "predictor.safetensors").unlink()
    with pytest.raises(InputError, match=r"needs its node's predictor\.safetensors"):
        fedlab.predict(deployed.folder, "data/basel.csv", **keys)


def test_a_nodes_minimum_holds_whatever_the_run_asks_for(monkeypatch):
    frame = patients(450)
    frame.loc[frame.index[frame.site == "basel"][:4], ["age", "state"]] = 99, "rare"
    frame.loc[frame.index[frame.site == "zurich"][:12], ["iron", "state"]] = 14_000, "rare"
    network, told = on_nodes(monkeypatch, frame, "method.min_rows=1"), []

    def listen(name, message, content):
        if name == "basel" and is_training(message, 2):
            told.append(codec.read_reply(0, unfold(content), "cpu").ragged["sizes"].rows)
        return content

    network.on_reply = listen
    run = network.run_on_server()
    assert told
    assert all(sizes[run.summary["classes"].index("rare")] == 0 for sizes in told)
    assert not re.search(r"age > [89]\d", (run.folder / "rules.txt").read_text())


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("counts", 10**6, "more rows"),
        ("counts", -1, "fewer than none"),
        ("sizes", 999, "more rows"),
    ],
)
def test_an_impossible_count_is_refused(name, value, message):
    run = trained(*table(), "model=linear", rounds=1)
    (replies, *_) = list(run.engine.exchange(run.server.training_request(2))[0])
    run.strategy.screen(replies)
    replies.ragged[name].rows[0] = value
    with pytest.raises(Refused, match=message):
        run.strategy.screen(replies)


def test_an_unknown_condition_is_refused():
    run = assemble(*table(), "model=linear")
    (replies, *_) = list(run.engine.exchange(run.server.training_request(1))[0])
    replies.ragged["proposals"].rows[0, 0] = 10**6
    with pytest.raises(Refused, match="unknown condition"):
        run.strategy.screen(replies)


def test_the_form_follows_the_data_unless_it_is_named():
    assert type(assemble(*table()).strategy).__name__ == "ColumnRules"
    assert type(assemble(*table(), "method.form=features").strategy).__name__ == "RFL"
    assert "method.vote has no effect" in " ".join(assemble(*table(), "method.vote=0").notes)
    with pytest.raises(InputError, match="needs a table"):
        assemble("method=rfl", "method.form=columns")


def test_empty_cells_do_not_hide_how_few_rows_a_condition_is_about():
    frames = [patients(400, seed) for seed in (0, 1)]
    for frame in frames:
        frame["unit"], frame["drug"], is_ill = "ward", 0.0, frame.state == "ill"
        frame.loc[is_ill & (frame.index % 4 > 0), ["unit", "drug"]] = np.nan
        first, second = frame.index[is_ill & (frame.site == "basel")][:2]
        frame.loc[[first, second], "unit"], frame.loc[first, "drug"] = "leprosy", 731.5
    run = fedlab.run(*table(*frames), "rounds=3", "data.missing_codes=[]", quiet=True)
    text = (run.folder / "rules.txt").read_text()
    assert "unit = ward" not in text
    assert "unit is" in text
    assert "leprosy" not in text + (run.folder / "report.html").read_text()
    features = json.loads((run.folder / "inputs.json").read_text())
    assert not re.search(r'"drug", "moments": \{"count": [1-9]', json.dumps(features))
    assert "drug" not in text


def test_a_figure_that_would_count_a_few_test_rows_is_withheld():
    run, test = fedlab.run(*table(test=patients(30, 1)), "rounds=3", quiet=True), patients(30, 1)
    counts = [
        ((fires(rule, test) & (test.state == label)).sum(), covers)
        for rule, label, covers, _ in printed(run.folder)
    ]
    assert {covers for count, covers in counts if 0 < count < 5} == {"too few rows to say"}
    assert all(covers.endswith("%") for count, covers in counts if count >= 5)


@pytest.mark.parametrize(
    ("keys", "note"),
    [("method.min_rows=500 rounds=3", "No rule was found"), ("rounds=2", "basel, geneva, zurich")],
)
def test_a_run_whose_rules_have_no_say_tells_its_user(keys, note):
    assert note in " ".join(fedlab.run(*table(), *keys.split(), quiet=True).summary["notes"])


def test_one_extreme_value_leaves_the_rules_on_its_column():
    (frame := patients(240)).loc[7, "age"] = 90_000
    fedlab.run(*table(frame), "rounds=4", "out=run", quiet=True)
    thresholds = re.findall(r"age \S+ (\S+)", Path("run/rules.txt").read_text())
    assert "55" in thresholds
