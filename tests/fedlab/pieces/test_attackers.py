"""Attackers and the defences against them, held to closed forms and to plain NumPy."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import fedlab
from experiments.claims import defences
from fedlab import InputError
from fedlab.pieces import attackers
from fedlab.pieces.faults import faulty_clients
from fedlab.pieces.vectors import updates
from fedlab.wire.exchange import Request
from tests.helpers import assemble, blobs, gap, module_of, saved, trained

pytestmark = pytest.mark.usefixtures("no_charts")
seeds = st.integers(0, 999)


def step(keys, rows, last=None):
    last = np.zeros(rows.shape[1]) if last is None else last
    return defences.rule_of(keys).defended(torch.from_numpy(rows), torch.from_numpy(last)).numpy()


def drawn(seed, count=11):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((count, 4)) * rng.lognormal(size=(count, 1))


def flat(weights):
    return torch.cat([each.flatten() for each in weights.values()])


@given(seeds)
def test_the_geometric_median_has_the_least_sum_of_distances_and_commutes_with_rotations(seed):
    rows, turn = drawn(seed), stats.ortho_group.rvs(4, random_state=seed)
    found = step("geometric_median aggregator.steps=3000", rows)
    best = optimize.minimize(lambda z: np.linalg.norm(rows - z, axis=1).sum(), rows.mean(0))
    assert np.linalg.norm(rows - found, axis=1).sum() <= best.fun + 1e-4
    assert step("geometric_median aggregator.steps=3000", rows @ turn) == pytest.approx(
        found @ turn
    )


def test_the_geometric_median_of_a_quadrilateral_is_where_its_diagonals_cross():
    corners = np.array([[0.0, 0], [4, 1], [3, 3], [1, 4]])  # the search begins on the first
    assert step("geometric_median aggregator.steps=999", corners) == pytest.approx(
        [2.5, 2.5], abs=1e-3
    )


@given(seeds)
def test_centered_clipping_nnm_and_bulyan_equal_plain_loops(seed):
    rows = drawn(seed)
    centre = last = drawn(seed + 1)[0]
    for _ in range(3):
        centre = centre + np.mean(
            [(x - centre) * min(1, 1.5 / np.linalg.norm(x - centre)) for x in rows], 0
        )
    assert step("centered_clipping aggregator.radius=1.5", rows, last) == pytest.approx(centre)
    clipped = np.array([x * min(1, 2 / np.linalg.norm(x)) for x in rows])
    mixed = [np.mean(sorted(clipped, key=lambda y: np.linalg.norm(x - y))[:8], 0) for x in clipped]
    assert step("median aggregator.nnm=3 aggregator.clip=2", rows) == pytest.approx(
        np.median(mixed, 0)
    )
    left, picked = list(rows), []
    while len(picked) < 7:
        near = [sum(sorted(((x - y) ** 2).sum() for y in left)[1 : len(left) - 3]) for x in left]
        picked.append(left.pop(np.argmin(near)))
    nearest = [
        sorted(own, key=lambda v: abs(v - np.median(own)))[:3] for own in np.transpose(picked)
    ]
    assert step("bulyan aggregator.faulty=2", rows) == pytest.approx(np.mean(nearest, 1))


@pytest.mark.parametrize(
    "keys", ["geometric_median", "centered_clipping", "bulyan", "median aggregator.nnm=1"]
)
def test_a_defence_withstands_the_largest_finite_update(keys):
    rows = drawn(0).astype(np.float32)
    rows[0] = 3e38
    assert np.abs(step(keys, rows, np.zeros(4, np.float32))).max() < np.abs(rows[1:]).max()


def test_centered_clipping_goes_on_from_its_last_step_which_the_attackers_trials_leave_alone():
    keys = ("aggregator=centered_clipping", "aggregator.radius=0.01", "aggregator.steps=1")
    run, steps = (
        assemble(*keys, "faults.clients=2", "faults.kind=adaptive_ipm", "dtype=float64"),
        [],
    )
    for server_round in (1, 2, 3):
        before = flat(run.strategy.model)
        run.train(server_round)
        steps.append(flat(run.strategy.model) - before)
    assert all(0 < (b - a).norm() <= 0.01 for a, b in zip([0, *steps], steps))
    assert steps[-1].norm() > 0.01


@pytest.mark.parametrize("defence", ["median", "krum aggregator.faulty=2", "geometric_median"])
@pytest.mark.parametrize(("kind", "key"), [("alie", "z"), ("ipm", "epsilon")])
def test_an_adaptive_attack_is_the_worst_of_the_fixed_ones(kind, key, defence):
    def harm(keys):
        moved, honest = defences.first_round(f"aggregator={defence} {keys}", 0)
        return float((moved - honest.mean(0)).norm())

    fixed = [harm(f"faults.kind={kind} faults.{key}={each}") for each in (-2, 0.5, 1, 2, 32)]
    assert harm(f"faults.kind=adaptive_{kind}") >= max(fixed) - 1e-12
    assert max(fixed) > 1.01 * min(fixed)


def test_the_attackers_few_coordinates_keep_the_distances():
    rng = np.random.default_rng(0)
    rows = torch.from_numpy(rng.standard_normal((6, 50_000)) * rng.lognormal(0, 2, 50_000))
    places, scales = attackers._sketch(rows.square().sum(0))
    assert len(places) == 2048
    assert torch.pdist(rows[:, places] * scales) == pytest.approx(torch.pdist(rows), rel=0.05)


@pytest.mark.parametrize("engine", ["local", "messages"])
@pytest.mark.parametrize("kind", ["labels", "backdoor"])
def test_poisoning_equals_training_on_a_poisoned_file(kind, engine):
    arrays, plain = blobs([10] * 4, shape=(1, 5, 5)), ("dtype=float64", f"engine={engine}")
    keys = ("faults.clients=2", f"faults.kind={kind}", "faults.target=1")
    attacked = trained(*saved(arrays), *plain, *keys, rounds=2)
    rows = np.flatnonzero(np.isin(arrays["client"], faulty_clients(attacked.setup)))
    if kind == "labels":
        arrays["y"][rows] = 2 - arrays["y"][rows]
    else:
        arrays["x"][rows[::2], :, 2:, 2:], arrays["y"][rows[::2]] = arrays["x"].max(), 1
    honest = trained(*saved(arrays, "poisoned.npz"), *plain, rounds=2)
    assert gap(attacked.strategy.model, honest.strategy.model) < 1e-12


def test_a_backdoors_success_is_counted_on_the_other_classes_and_is_rare_without_attackers():
    keys = ("faults.kind=backdoor", "faults.target=3", "train.lr=0.3")
    run, clean = (trained(*keys, f"faults.clients={count}", rounds=15) for count in (3, 0))
    test = run.data.splits["test"]
    x = test.x[test.y != 3].clone()
    x[..., -3:, -3:] = 1
    expected = float((module_of(run, run.strategy.model)(x).argmax(1) == 3).double().mean())
    assert run.evaluate(15)[0]["backdoor_success"] == pytest.approx(expected)
    assert expected > 0.6 > 0.3 > clean.evaluate(15)[0]["backdoor_success"]


def test_a_boost_of_the_number_of_clients_adds_the_attackers_whole_update():
    keys = (
        *saved(blobs([10] * 4, shape=(1, 5, 5))),
        "dtype=float64",
        "faults.kind=backdoor",
        "faults.clients=1",
    )
    plain = assemble(*keys)
    (stack,), _ = plain.engine.exchange(Request("train", 1, np.arange(4), plain.strategy.broadcast))
    rows, start = updates(stack.arrays, plain.strategy.model), flat(plain.strategy.model)
    rows[faulty_clients(plain.setup)] *= 4
    moved = flat(trained(*keys, "faults.boost=4", rounds=1).strategy.model) - start
    assert moved == pytest.approx(rows.mean(0))


def test_client_momentum_with_all_clients_is_momentum_on_the_server():
    keys = (*saved(blobs([23, 3, 9])), "dtype=float64")
    ours = trained(*keys, "train.client_momentum=0.8", rounds=4)
    theirs = trained(
        *keys, "method=fedavgm", "method.momentum=0.8", "method.server_lr=0.2", rounds=4
    )
    assert gap(ours.strategy.model, theirs.strategy.model) < 1e-12


@pytest.mark.parametrize(
    "keys",
    [
        "aggregator=geometric_median faults.kind=adaptive_alie train.client_momentum=0.5",
        "aggregator=centered_clipping faults.kind=ipm compression=quantise method=fedrep",
        "aggregator=median faults.kind=backdoor faults.boost=3 method=fml model=mlp",
    ],
)
def test_the_contracts_hold_under_attack(keys):
    data = saved(blobs([20] * 3, shape=(1, 4, 4)))
    assert set(fedlab.check(*data, *keys.split(), "faults.clients=2").values()) == {None}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("faults.kind=alie engine=deploy", "simulation only"),
        ("faults.kind=backdoor faults.target=10", "one of the 10 classes"),
        ("faults.kind=backdoor data=file data.path=data.npz", "corner of each image"),
        ("aggregator=median aggregator.nnm=5", "needs 11 clients"),
        ("method=scaffold train.client_momentum=0.9", "client_momentum"),
        ("method=local faults.kind=labels", "average weights"),
    ],
)
def test_what_does_not_fit_is_refused(keys, message):
    saved(blobs([9, 9]))
    with pytest.raises(InputError, match=message):
        fedlab.run("faults.clients=1", *keys.split(), "out=run")
    assert not Path("run").exists()
