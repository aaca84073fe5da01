"""privacy=records, against Opacus, closed forms and plain loops."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from opacus import GradSampleModule
from opacus.accountants import PRVAccountant, RDPAccountant
from opacus.optimizers import DPOptimizer
from scipy import stats
from torch.nn import functional as F

import fedlab
from clients.fedavg import FedAvgClient
from fedlab import InputError, RunError
from fedlab.config import catalog
from fedlab.core import accounting
from fedlab.core.accounting import Steps
from fedlab.core.secret_stream import SecretStream
from fedlab.methods import Method
from fedlab.stacking.choose import choose_network
from fedlab.training import unit_clipping
from fedlab.training.cohort import Cohort
from fedlab.training.private_fit import gaussians
from strategies.fedavg import FedAvg
from tests.helpers import (
    LORA_METHODS,
    assemble,
    blobs,
    custom,
    gap,
    module_of,
    rows_of,
    samples_of,
    saved,
    trained,
)

pytestmark = pytest.mark.usefixtures("no_charts")
ONE_STEP = ("privacy.noise=0", "privacy.clip=0.3", "train.batch_size=null", "train.lr=1")


def private(arrays, *keys):
    Path("schema.yaml").write_text("classes: [0, 1, 2]")
    return "privacy=records", "dtype=float64", *saved(arrays), "data.schema=schema.yaml", *keys


def one_client(rows, shape=(6,)):
    return blobs([rows], shape=shape)


@pytest.mark.parametrize(
    ("model", "shape"), [("linear", (6,)), ("mlp", (6,)), ("cnn", (1, 8, 8))], ids=str
)
def test_the_clipped_sum_is_opacuss(model, shape):
    federation = assemble(*private(one_client(14, shape), f"model={model}", *ONE_STEP))
    theirs, (x, y) = module_of(federation), samples_of(federation, 0)
    federation.train(1)
    wrapped = GradSampleModule(theirs.train())
    optimizer = DPOptimizer(
        torch.optim.SGD(theirs.parameters(), 1),
        noise_multiplier=0,
        max_grad_norm=0.3,
        expected_batch_size=len(y),
    )
    F.cross_entropy(wrapped(x), y).backward()
    assert max(p.grad_sample.flatten(1).norm(dim=1).max() for p in theirs.parameters()) > 0.3
    optimizer.step()
    assert gap(federation.strategy.model, dict(theirs.state_dict())) < 1e-9


def by_a_loop(module, x, y, groups, clip):
    """One step at the rate 1, in which each group's mean gradient is clipped."""
    total = [torch.zeros_like(p) for p in module.parameters()]
    for group in np.unique(groups):
        own = torch.from_numpy(groups == group)
        parts = torch.autograd.grad(F.cross_entropy(module(x[own]), y[own]), module.parameters())
        norm = torch.cat([part.flatten() for part in parts]).norm()
        total = [t + part * min(1, clip / (norm + 1e-6)) for t, part in zip(total, parts)]
    named = zip(module.named_parameters(), total)
    return {name: p.detach() - t / len(np.unique(groups)) for (name, p), t in named}


@pytest.mark.parametrize("path", ["dense", "wide", "cnn"])
def test_with_groups_a_patient_is_clipped_as_one(monkeypatch, path):
    if path == "wide":
        monkeypatch.setattr(unit_clipping, "_WIDEST", 2)
        monkeypatch.setattr(unit_clipping, "_AT_ONCE", 2000)
    arrays = one_client(20, (1, 8, 8) if path == "cnn" else (6,))
    arrays["group"] = groups = np.random.default_rng(0).integers(0, 6, 20)
    federation = assemble(*private(arrays, *["model=cnn"] * (path == "cnn"), *ONE_STEP))
    expected = by_a_loop(module_of(federation), *samples_of(federation, 0), groups, 0.3)
    federation.train(1)
    assert gap(federation.strategy.model, expected) < 1e-9


def drawn_batches(federation):
    setup = federation.setup
    network = choose_network(setup.architectures[0])
    cohort = Cohort(np.arange(1), 1, 0, federation.data, network)
    return list(setup.config.privacy.training(setup, cohort, None).batches())


def test_patients_are_sampled_whole_and_each_on_their_own():
    arrays = one_client(40) | {"group": np.arange(40) % 10}
    federation = assemble(
        *private(arrays, "data.group=group", "train.batch_size=10", "train.steps=2000")
    )
    batches = drawn_batches(federation)
    taken = np.array([np.bincount(b.units[b.units >= 0], minlength=10) for b in batches])
    assert set(taken.ravel()) == {0, 4}
    counts = np.bincount((taken > 0).sum(1), minlength=11)
    expected = 2000 * stats.binom.pmf(np.arange(11), 10, 1 / 4)
    assert len(batches) == 2000
    assert abs(counts - expected).max() < 5 * expected.max() ** 0.5
    assert counts[0] > 50  # empty batches are steps too
    assert abs((taken > 0).mean(0) - 1 / 4).max() < 0.05


def test_a_patient_goes_to_one_client_when_rows_are_dealt():
    arrays = one_client(60) | {"group": np.arange(60) % 12}
    del arrays["client"]
    data = assemble(*private(arrays, "clients=3", "privacy.seeded=true")).data
    owners = np.repeat(np.arange(3), data.sizes["train"])
    assert pd.Series(owners).groupby(data.groups["train"]).nunique().tolist() == [1] * 12


@given(st.floats(1, 1e200), st.sampled_from(["mlp", "cnn"]))
def test_one_sample_however_wild_moves_the_sum_by_at_most_the_clip(scale, model):
    arrays = one_client(9, (1, 4, 4))
    arrays["x"][0] *= scale
    sums = []
    for first in (0, 1):
        own = arrays | {name: arrays[name][first:] for name in ("x", "y", "client")}
        federation = assemble(*private(own, f"model={model}", *ONE_STEP))
        start = federation.strategy.model
        federation.train(1)
        moved = [(federation.strategy.model[n] - w).flatten() for n, w in start.items()]
        sums.append(torch.cat(moved) * (9 - first))
    assert (sums[0] - sums[1]).norm() <= 0.3 + 1e-9


def test_the_noise_of_a_round_has_the_deviation_of_its_steps():
    keys = ("privacy.noise=1e4", "privacy.clip=1e-4", "train.batch_size=5", "model.hidden=[600]")
    federation = assemble(*private(one_client(20), *keys, "train.lr=0.1"))
    start = federation.strategy.model
    federation.train(1)
    moved = torch.cat([(federation.strategy.model[n] - w).flatten() for n, w in start.items()])
    assert float(moved.std()) == pytest.approx(0.1 * 1 / 5 * 4**0.5, rel=0.05)


def test_the_gaussians_are_normal_and_independent():
    streams = [SecretStream(bytes([n]) * 32, "test") for n in range(2)]
    first, second = gaussians(streams, 200_001, torch.tensor([1.0, 3.0])).numpy()
    assert stats.kstest(first, "norm").pvalue > 0.01
    assert stats.kstest(second / 3, "norm").pvalue > 0.01
    for a, b in ((first, second), (first[:100_000] ** 2, first[100_001:] ** 2)):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.015


def test_no_seed_gives_the_noise_unless_asked():
    def model(*keys):
        return trained(*private(blobs([9, 12]), *keys), rounds=1).strategy.model

    assert gap(model(), model()) > 1e-3
    assert gap(model("privacy.seeded=true"), model("privacy.seeded=true")) == 0


def opacus_epsilon(kind, *history):
    (accountant := kind()).history = list(history)
    return accountant.get_epsilon(1e-5)


def test_the_renyi_bound_gives_opacuss_published_figures():
    cases = {(1, 0.01, 1000): 2.1014, (1, 0.01, 100): 1.2141, (5, 1, 10): 2.8137}
    for steps, expected in cases.items():
        assert accounting.renyi_epsilon([Steps(*steps)], 1e-5) == pytest.approx(expected, abs=1e-4)


def test_epsilon_is_that_of_the_most_exposed_client_over_all_rounds():
    keys = private(blobs([40, 20]), "train.batch_size=5", "privacy.noise=1.5", "train.epochs=2")
    fedlab.run(*keys, "rounds=2", "out=run", quiet=True)
    fedlab.resume("run", "rounds=3", quiet=True)
    first, second, third = (row["epsilon"] for row in rows_of("run"))
    assert first == pytest.approx(opacus_epsilon(RDPAccountant, (1.5, 1 / 4, 8)))
    assert second == pytest.approx(opacus_epsilon(PRVAccountant, (1.5, 1 / 4, 16)))
    assert third == pytest.approx(opacus_epsilon(PRVAccountant, (1.5, 1 / 4, 24)))
    assert not any("train_loss" in row for row in rows_of("run"))


def test_a_client_pays_for_the_rounds_in_which_it_trained():
    keys = private(blobs([10] * 6), "train.batch_size=5", "fraction=0.34", "rounds=4")
    federation = assemble(*keys)
    most = np.bincount(np.concatenate([federation.strategy.sample(r) for r in range(1, 5)])).max()
    assert most < 4
    found = fedlab.run(*keys, quiet=True).metrics["epsilon"]
    assert found == pytest.approx(opacus_epsilon(PRVAccountant, (1.0, 1 / 2, 2 * most)))


def test_where_the_tight_bound_is_unreliable_the_renyi_bound_stands():
    for steps, delta in ((Steps(0.3, 1, 300), 1e-5), (Steps(1, 0.1, 10), 1e-14)):
        assert accounting.epsilon((steps,), delta) == accounting.renyi_epsilon([steps], delta)


def test_a_target_epsilon_is_spent_and_never_passed():
    keys = private(blobs([30, 100]), "train.batch_size=5", "privacy.epsilon=2", "rounds=3")
    result = fedlab.run(*keys, "out=run", quiet=True)
    assert 1.95 < result.metrics["epsilon"] <= 2
    with pytest.raises(InputError, match="is spent after 3 rounds"):
        fedlab.resume("run", "rounds=4", quiet=True)


VETTED = [
    name
    for name in catalog.names("method")
    if "trains_privately" in catalog.entry("method", name) and name not in (*LORA_METHODS, "custom")
]


@pytest.mark.parametrize("method", VETTED)
def test_without_noise_clipping_or_sampling_each_method_is_itself(method):
    keys = (f"method={method}", "train.batch_size=null", "train.epochs=2", "attack.kind=fgsm")
    loose = private(blobs([12, 9, 7]), *keys, "privacy.noise=0", "privacy.clip=1e9")
    plain = trained(*loose[1:-2], rounds=2).snapshot()
    found = trained(*loose, rounds=2).snapshot()
    names = [
        n for n in plain if n.startswith(("model/", "server/", "clients/")) and plain[n].numel()
    ]
    assert gap({n: plain[n] for n in names}, {n: found[n] for n in names}) < 1e-10


def test_messages_give_the_stacks_result():
    keys = private(blobs([30, 9, 21]), "privacy.seeded=true", "train.batch_size=4")
    ours, theirs = (trained(*keys, f"engine={e}", rounds=2) for e in ("local", "messages"))
    assert gap(ours.strategy.model, theirs.strategy.model) < 1e-10


class Peeking(FedAvgClient):
    def train(self, cohort, received, state):
        update = super().train(cohort, received, state)
        return replace(
            update,
            scalars=update.scalars
            | {"total/x": self.mean_loss(cohort, cohort.copies(received.shared))},
        )


class Twice(FedAvgClient):
    def train(self, cohort, received, state):
        super().train(cohort, received, copy.copy(state))
        return super().train(cohort, received, state)


@pytest.mark.parametrize("client", [Peeking, Twice])
def test_a_method_of_ones_own_reaches_its_samples_by_one_fit_alone(client):
    federation = assemble(*private(blobs([9, 9])), method=Method(FedAvg, client))
    with pytest.raises(RunError, match=r"by self\.fit alone"):
        federation.train(1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["method=fedproto"], "more than one fit"),
        (custom("batch_norm"), "GroupNorm"),
        (["train.class_weights=balanced"], "would not cover"),
        (["privacy.epsilon=1", "privacy.noise=1"], "leave out privacy.noise"),
        (["data.schema=null"], "must be public"),
    ],
)
def test_what_epsilon_would_not_cover_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        assemble(*private(blobs([9, 9]), *keys))
