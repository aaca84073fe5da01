from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedlab
from fedlab.core.payload import Replies
from fedlab.pieces.robust import Krum, Median, RobustMean, TrimmedMean
from tests.helpers import METHODS, assemble, blobs, gap, saved, trained


@given(st.integers(7, 12), st.integers(0, 99))
def test_robust_aggregators_against_numpy_scipy_and_brute_force(count, seed):
    rng = np.random.default_rng(seed)
    values, order = (
        rng.standard_normal((count, 4)) * 10.0 ** rng.integers(-3, 9, (count, 1)),
        rng.permutation(count),
    )
    stacks = [
        Replies(
            ids,
            {"w": torch.from_numpy(values[ids])},
            scalars={"num-examples": torch.from_numpy(ids + 1)},
        )
        for ids in np.array_split(order, 3)
    ]
    scores = [sum(sorted(((v - u) ** 2).sum() for u in values)[1 : count - 3]) for v in values]
    for options, expected in (
        (Median(name="median"), np.median(values, 0)),
        (TrimmedMean(name="trimmed_mean", trim=0.3), stats.trim_mean(values, 0.3)),
        (Krum(name="krum", faulty=2, keep=2), values[np.argsort(scores)[:2]].mean(0)),
    ):
        found = RobustMean(options).combine(stacks, {"w": torch.zeros(4).double()}, None, 1)["w"]
        assert found.numpy() == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["flip", "noise"])
def test_two_faulty_clients_wreck_the_mean_and_no_robust_aggregator(kind):
    keys = ("model=linear", "train.lr=0.5", "faults.clients=2", f"faults.kind={kind}")
    scores = [
        trained(*keys, *aggregator.split(), rounds=6).evaluate(6)[0]["accuracy"]
        for aggregator in (
            "aggregator=mean",
            "aggregator=median",
            "aggregator=trimmed_mean",
            "aggregator=krum aggregator.faulty=2 aggregator.keep=3",
        )
    ]
    assert scores[0] < 0.3
    assert min(scores[1:]) > 0.75


def test_dropouts_come_at_their_rate_and_an_empty_round_changes_nothing():
    run = assemble("faults.dropout=0.3")
    dropped = [run.server.training_request(r).dropped for r in range(500)]
    assert np.mean(dropped) == pytest.approx(3, abs=0.2)
    run = assemble("method=rfl", "model=mlp", "faults.dropout=0.999999")
    before = {name: value.clone() for name, value in run.snapshot().items()}
    assert run.train(1) == {"bytes_up": 0, "bytes_down": 0, "dropped_clients": 10}
    assert gap(run.snapshot(), before) == 0


@pytest.mark.parametrize(
    ("method", "pieces"),
    [
        (METHODS["moreau"], "aggregator=krum compression=topk faults.clients=1"),
        pytest.param(METHODS["fml"], "privacy=dp compression=quantise", marks=pytest.mark.matrix),
        (METHODS["fedrep"], "aggregator=trimmed_mean faults.clients=2 faults.kind=noise"),
        (["method=fedyogi"], "privacy=dp compression=topk faults.dropout=0.3"),
        (["method=scaffold"], "faults.dropout=0.5 train.momentum=0.5"),
    ],
)
def test_combinations_keep_the_contracts(method, pieces):
    keys = (*method, *saved(blobs([12] * 10, classes=2)), "dtype=float64")
    Path("schema.yaml").write_text("classes: [0, 1]")
    keys += ("data.schema=schema.yaml",)
    assert set(fedlab.check(*keys, *pieces.split()).values()) == {None}
    with_pieces, without = (
        trained(*keys, *more, rounds=1).snapshot() for more in (pieces.split(), ())
    )
    assert gap({name: with_pieces[name] for name in without}, without) > 1e-4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("method=rfl aggregator=median", "methods that average weights"),
        ("method=local privacy=dp", "methods that average weights"),
        ("method=fedproto faults.clients=1", "methods that average weights"),
        ("method=multitask faults.dropout=0.1", "needs every client"),
        ("method=scaffold compression=topk", "exact mean"),
        ("privacy=dp aggregator=median", "scaled for a sum"),
        ("privacy=dp round.quorum=2", "no client at all"),
        ("aggregator=krum aggregator.faulty=4", "needs 11 clients"),
        ("aggregator=trimmed_mean clients=4", "trim=0.2 needs 5 clients"),
        ("faults.clients=10", "no client without a fault"),
        ("privacy.noise=2", "It goes with privacy=dp"),
    ],
)
def test_what_makes_no_sense_is_refused(keys, message):
    with pytest.raises(fedlab.InputError, match=message):
        assemble(*keys.split())


def test_a_round_too_short_to_trim_is_not_averaged():
    stack = Replies(np.arange(4), {"w": torch.ones(4, 1)}, scalars={"num-examples": torch.ones(4)})
    options = TrimmedMean(name="trimmed_mean", trim=0.2)
    assert RobustMean(options).combine([stack], {"w": torch.zeros(1)}, None, 1) is None


@pytest.mark.usefixtures("no_charts")
def test_skipped_rounds_are_counted_in_the_run_and_named_in_a_table():
    keys = ("model=linear", "rounds=6", "aggregator=krum", "aggregator.faulty=2")
    result = fedlab.run(*keys, "faults.dropout=0.35", "out=run")
    short = [10 - row.get("dropped_clients", 0) < 7 for row in result.history]
    assert 0 < sum(short) < 6
    assert [row.get("skipped_rounds", 0) for row in result.history] == short
    unmoved = [a["loss"] == b["loss"] for a, b in zip(result.history, result.history[1:])]
    assert unmoved == short[1:]
    assert result.summary["notes"][0].startswith(f"{sum(short)} rounds had too few replies")
    assert "too few replies" in fedlab.compare("run").notes[0]
    empty = assemble(*keys, "faults.dropout=0.999").train(1)
    assert (empty["dropped_clients"], empty["skipped_rounds"]) == (10, 1)
