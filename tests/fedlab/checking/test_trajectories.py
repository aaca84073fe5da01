import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from fedlab import InputError
from fedlab.verify import logistic, quadratic, trajectory, verify
from tests.baselines import plain
from tests.helpers import blobs, samples_of, saved, trained

SIZES = [7, 30, 12]


def client_loss(planted, client):
    """In plain torch, of the model as one vector."""
    x, y = torch.tensor(planted.x[client]), torch.tensor(planted.y[client])

    def loss(w, rows=slice(None)):
        if y.is_floating_point():
            return F.mse_loss(x[rows] @ w[:-1] + w[-1], y[rows])
        logits = F.linear(x[rows], w[:-2].view(2, -1), w[-2:])
        return F.cross_entropy(logits, y[rows]) + 0.05 * w @ w

    return loss


@pytest.mark.parametrize("planted", [quadratic(SIZES, noise=0.5), logistic(SIZES)], ids=["q", "l"])
def test_planted_constants_are_autograds_and_descent_meets_them(planted):
    losses, shares = [client_loss(planted, n) for n in range(3)], np.divide(SIZES, 49)
    w = torch.tensor(planted.optimum)
    by_sample = [
        torch.stack([torch.func.grad(loss)(w, [row]) for row in range(size)]).numpy()
        for loss, size in zip(losses, SIZES)
    ]
    assert np.concatenate(by_sample).mean(0) == pytest.approx(0, abs=1e-12)
    assert planted.least_loss == pytest.approx(shares @ [float(loss(w)) for loss in losses])
    assert planted.variance == pytest.approx(shares @ [g.var(0).sum() for g in by_sample])
    spectra = [torch.linalg.eigvalsh(torch.autograd.functional.hessian(f, 0 * w)) for f in losses]
    assert (planted.convexity, planted.smoothness) == pytest.approx(
        torch.stack(torch.cat(spectra).aminmax()).tolist()
    )

    keys = ("train.batch_size=null", f"train.lr={1 / planted.smoothness}", "rounds=150")
    run = trajectory(*keys, planted=planted, probes=1)
    assert run.iterates[-1] == pytest.approx(planted.optimum, abs=1e-5)
    assert run.loss[-1] == pytest.approx(planted.least_loss)
    assert run.heterogeneity[-1] == pytest.approx(planted.heterogeneity, rel=1e-4)
    there = [torch.linalg.eigvalsh(torch.autograd.functional.hessian(f, w))[-1] for f in losses]
    assert run.smoothness[-1] == pytest.approx(float(max(there)), rel=1e-3)
    assert not run.variance.any()
    # One step: v_i - w = -eta grad F_i(w).
    steps = (run.heterogeneity + run.gradient_norm**2)[:-1] / planted.smoothness**2
    assert run.drift[1:] == pytest.approx(steps)
    single = trajectory("train.batch_size=1", "train.lr=0", "rounds=1", planted=planted)
    w = torch.tensor(single.iterates[0])
    spreads = [
        float(torch.stack([torch.func.grad(f)(w, [row]) for row in range(n)]).var(0, False).sum())
        for f, n in zip(losses, SIZES)
    ]
    assert single.variance == pytest.approx(shares @ spreads)


def test_a_networks_trajectory_is_that_of_the_run_itself():
    keys = (*saved(blobs(plain.SIZES)), "model.hidden=[5]", "fraction=0.6", "compression=topk")
    found, run = trajectory(*keys, "rounds=3"), trained(*keys, "dtype=float64", rounds=3)
    w, train = run.strategy.model, run.data.splits["train"]
    assert found.iterates[-1] == pytest.approx(
        torch.cat([v.flatten() for v in w.values()]), abs=1e-14
    )
    g = plain.gradient(w, (train.x, train.y))
    assert found.gradient_norm[-1] == pytest.approx(float(plain.dot(g, g).sqrt()))
    gaps = {i: plain.minus(plain.gradient(w, samples_of(run, i)), g) for i in range(5)}
    wanted = plain.mean({i: {"": plain.dot(each, each)} for i, each in gaps.items()})[""]
    assert found.heterogeneity[-1] == pytest.approx(float(wanted))
    assert np.isnan(found.drift).tolist() == [True, False, False, False]


@pytest.mark.parametrize("method", ["local", "fedper", "multitask"])
def test_a_method_without_a_whole_global_model_is_refused(method):
    with pytest.raises(InputError, match="whole global model"):
        trajectory(f"method={method}")


def test_the_guides_own_bound_passes():
    guide = (Path(__file__).parents[3] / "docs" / "verify.md").read_text()
    Path("my_bound.py").write_text(code := re.search(r"# my_bound.py\n(.*?)```", guide, re.S)[1])
    assert [record["passed"] for record in verify("my_bound.py")] == [True]
    assert len(code.splitlines()) <= 20


def test_pooled_training_on_a_planted_federation_ends_at_its_optimum():
    planted = quadratic([10, 30, 50], dimension=3, seed=1)
    keys = ("method=pooled", "rounds=80", "train.batch_size=null", "train.lr=0.3")
    assert trajectory(*keys, planted=planted, probes=0).iterates[-1] == pytest.approx(
        planted.optimum, abs=1e-5
    )
    with pytest.raises(InputError, match="Leave out model=mlp"):
        trajectory("model=mlp", planted=planted)
