"""fedlab audit: its statistics against plain loops, and its verdicts on runs of known kinds."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import fedlab
from fedlab import InputError
from fedlab.checking.membership import Separation
from fedlab.cli import main

pytestmark = pytest.mark.usefixtures("no_charts")
NOISE = ("data=file", "data.path=noise.npz", "clients=3", "data.test=0.5", "eval.every=0")
OVERFIT = ("train.optimizer=adam", "train.lr=0.01", "train.epochs=2", "rounds=15")


def apart(members, others, groups=None):
    return Separation.of(
        members, others, groups or [np.arange(len(members)), np.arange(len(others))]
    )


def audited(*keys):
    """Random labels, which a model can only learn by heart."""
    rng = np.random.default_rng(0)
    np.savez("noise.npz", x=rng.normal(size=(480, 40)), y=rng.integers(4, size=480))
    Path("schema.yaml").write_text("classes: [0, 1, 2, 3]")
    return fedlab.audit(fedlab.run(*NOISE, *keys, quiet=True).folder)


@pytest.mark.parametrize("seed", range(5))
def test_the_auroc_is_scikit_learns_with_ties(seed):
    members, others = np.random.default_rng(seed).integers(6, size=(2, 30)) + np.array([[1.0], [0]])
    wanted = roc_auc_score([1] * 30 + [0] * 23, [*members, *others[:23]])
    assert apart(members, others[:23]).auroc == pytest.approx(wanted)


def coverage(draw, trials=400):
    rng = np.random.default_rng(0)
    return np.mean(
        [low <= 0.5 <= high for _, low, high in (draw(rng).estimate() for _ in range(trials))]
    )


def test_intervals_cover_chance_only_if_a_patients_rows_count_as_one():
    def draw(rng, knows):
        scores = rng.normal(size=(2, 12)).repeat(8, 1) + rng.normal(0, 0.2, (2, 96))
        return apart(*scores, [np.arange(96) // 8] * 2 if knows else None)

    assert 0.93 <= coverage(lambda rng: draw(rng, True)) <= 0.99
    assert coverage(lambda rng: draw(rng, False)) < 0.7


@pytest.mark.parametrize("held_out", [1, 2, 15])
def test_clients_of_unequal_difficulty_and_shares_pool_to_chance(held_out):
    def draw(rng):
        parts = [apart(rng.normal(c, 1, 2 + c), rng.normal(c, 1, held_out)) for c in range(14)]
        return Separation.pooled(parts, [held_out] * 14)

    assert 0.92 <= coverage(draw, 200) <= 0.995


def test_a_perfect_attack_on_few_samples_is_still_uncertain():
    assert 0.6 < apart(np.arange(10.0) + 20, np.arange(10.0)).estimate().low < 0.8


def test_it_finds_an_overfitted_run_and_not_an_untrained_or_a_private_one():
    overfitted = audited(*OVERFIT)
    assert overfitted.reveals
    assert all(own["loss"].low > 0.7 for own in (overfitted.overall, *overfitted.clients.values()))
    assert len(overfitted.clients) == 3
    untrained = audited("train.lr=0", "rounds=1")
    assert not untrained.reveals
    assert untrained.overall["loss"].low < 0.5 < untrained.overall["loss"].high
    assert untrained.overall["loss"] == pytest.approx(overfitted.before["loss"])
    private = (
        "privacy=records",
        "privacy.noise=8",
        "privacy.seeded=true",
        "data.schema=schema.yaml",
    )
    assert audited(*OVERFIT, *private).overall["loss"].high < overfitted.overall["loss"].low - 0.1


@pytest.mark.parametrize("method", ["local", "fedproto", "pooled"])
def test_personal_and_pooled_models_are_audited_client_by_client(method):
    found = audited(*OVERFIT, f"method={method}")
    assert found.reveals
    assert len(found.clients) == 3
    assert ("own model" in found.text) == (method != "pooled")


@pytest.mark.parametrize(
    ("outputs", "targets", "loss", "keys"),
    [
        (3, lambda n: torch.randint(3, (n,)), F.cross_entropy, ()),
        (1, lambda n: torch.randn(n, 1), F.mse_loss, ()),
        (3, lambda n: torch.randint(2, (n, 3)).float(), F.binary_cross_entropy_with_logits, ()),
        (2, lambda n: torch.randn(n, 2), F.l1_loss, ("data.task=custom",)),
    ],
    ids=["classes", "numbers", "labels", "custom"],
)
def test_each_clients_figure_is_that_of_a_plain_loop(outputs, targets, loss, keys):
    torch.manual_seed(0)
    train, test = (
        {name: TensorDataset(torch.randn(n, 9), targets(n)) for name, n in sizes.items()}
        for sizes in ({"a": 30, "b": 20}, {"a": 12, "b": 25})
    )
    objects = {"model": (net := nn.Linear(9, outputs)), "data": train, "test": test, "loss": loss}
    result = fedlab.run("rounds=3", *keys, quiet=True, **objects)
    found = fedlab.audit(result.folder, **objects)
    net.load_state_dict(load_file(result.folder / "model.safetensors"))
    wanted = {}
    for name in train:
        scores = [-loss(net(x[None]), y[None]).item() for x, y in (*train[name], *test[name])]
        wanted[name] = roc_auc_score([1] * len(train[name]) + [0] * len(test[name]), scores)
        assert found.clients[name]["loss"].value == pytest.approx(wanted[name])
    assert found.overall["loss"].value == pytest.approx((12 * wanted["a"] + 25 * wanted["b"]) / 37)
    assert "another file" in found.text


def test_a_run_with_groups_has_as_many_units_as_patients():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "c"])
    table = table.assign(patient=np.arange(600) // 20, ill=rng.choice(["y", "n"], 600))
    table.to_csv("t.csv", index=False)
    keys = ("data=file", "data.path=t.csv", "data.label=ill", "data.group=patient", "clients=1")
    with pytest.raises(InputError, match="10 independent samples"):  # of 120 rows, and 6 patients
        fedlab.audit(fedlab.run(*keys, "rounds=1", quiet=True).folder)


def test_the_command_prints_its_verdict_and_writes_every_figure(capsys):
    found = audited(*OVERFIT, "out=run")
    assert main(["audit", "run", "--out", "a/audit.csv"]) == 0
    assert capsys.readouterr().out.startswith("The model reveals")
    rows = list(csv.DictReader(Path("a/audit.csv").read_text().splitlines()))
    assert [row["scope"] for row in rows] == ["all", "before training", *["client"] * 3]
    assert float(rows[0]["auroc"]) == pytest.approx(found.overall["loss"].value)
    assert main(["audit", "run", "--out", "a/audit.csv"]) == 2
    few = fedlab.audit("run", samples=20).overall["loss"]
    assert few.high - few.low > found.overall["loss"].high - found.overall["loss"].low


def test_other_data_than_the_runs_is_refused_and_moved_data_is_not():
    found = audited("rounds=1", "out=run")
    Path("noise.npz").rename("moved.npz")
    assert fedlab.audit("run", "data.path=moved.npz") == found
    with np.load("moved.npz") as arrays:
        np.savez("noise.npz", x=arrays["x"][::-1], y=arrays["y"])
    for keys, message in (((), "not the same"), (("seed=1",), "cannot change")):
        with pytest.raises(InputError, match=message):
            fedlab.audit("run", *keys)
