from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy import optimize, special
from torch.nn import functional as F

import fedlab
from tests.helpers import assemble, blobs, gap, module_of, samples_of, saved, trained

ACCURATE = ("method=fal_moreau", "method.solver=accurate", "model=linear", "dtype=float64")


def proximal_point(x, y, anchor, eps, rho, decay, clip):
    """By SLSQP on the two rows of weights, with a slack per sample and input for the worst case."""
    x, sign, (n, d) = x.numpy(), 2 * y.numpy() - 1, x.shape
    ends = [np.clip(x + step, *(clip or (-np.inf, np.inf))) for step in (-eps, eps)]
    u = torch.cat([anchor["1.weight"], anchor["1.bias"][:, None]], 1).numpy()

    def split(point):
        return point[: u.size].reshape(u.shape), point[u.size :].reshape(n, d)

    def objective(point):
        w, least = split(point)
        margins = least.sum(1) + sign * (w[1, -1] - w[0, -1])
        penalty = rho * np.sum((w - u) ** 2) + decay * np.sum(w**2)
        return -special.log_expit(margins).mean() + penalty / 2

    def slack(point):
        w, least = split(point)
        return np.ravel([sign[:, None] * (w[1] - w[0])[:-1] * end - least for end in ends])

    start = np.concatenate([u.ravel(), np.full(n * d, -1.0)])
    constraint, options = {"type": "ineq", "fun": slack}, {"ftol": 1e-15, "maxiter": 500}
    found = optimize.minimize(
        objective, start, method="SLSQP", jac="3-point", constraints=constraint, options=options
    )
    w = torch.tensor(split(found.x)[0])
    return {"1.weight": w[:, :-1], "1.bias": w[:, -1]}


@pytest.mark.parametrize(("clip", "decay"), [(None, 0.0), ((0, 1), 0.0), ((0, 1), 0.2)])
def test_the_exact_solver_finds_the_proximal_points(clip, decay):
    data = saved(blobs([6, 10], classes=2, shape=(4,)))
    keys = (f"attack.clip={list(clip) if clip else 'null'}", f"train.weight_decay={decay}")
    federation = assemble(
        *ACCURATE, *data, *keys, "attack.eps=0.25", "method.rho=0.2", "method.alpha=0.6"
    )
    u = federation.strategy.model
    first, second = (
        proximal_point(*samples_of(federation, c), u, 0.25, 0.2, decay, clip) for c in (0, 1)
    )
    assert (first["1.weight"].diff(dim=0).abs() < 1e-6).any()  # it sits on a kink

    assert federation.train(1)["inner_error"] < 1e-10
    expected = {k: u[k] + 0.6 * ((6 * first[k] + 10 * second[k]) / 16 - u[k]) for k in u}
    assert gap(federation.strategy.model, expected) < 1e-6


def test_the_general_solver_approaches_the_exact_one_at_kinks(monkeypatch):
    keys = (*ACCURATE, *saved(blobs([30, 20], classes=2)), "attack.eps=0.25", "method.rho=0.5")
    exact, start = trained(*keys, rounds=1).strategy.model, assemble(*keys).strategy.model
    monkeypatch.setattr("clients.fal_moreau_solvers.has_exact_solver", lambda *_: False)
    errors = [
        gap(trained(*keys, f"method.inner_steps={steps}", rounds=1).strategy.model, exact)
        for steps in (5, 100, 1000)
    ]
    assert errors[0] > 10 * errors[1] > 10 * errors[2]
    assert errors[1] < 0.02 * gap(exact, start)


def test_the_general_solver_reaches_a_stationary_point_of_a_smooth_objective():
    keys = (*saved(blobs([40])), "attack.eps=0", "method.rho=0.5", "train.lr=0.3")
    federation = assemble(*ACCURATE, *keys)
    u, error = federation.strategy.model, federation.train(1)["inner_error"]
    module, (x, y) = module_of(federation, federation.strategy.model), samples_of(federation, 0)
    pull = sum((w - u[name]).square().sum() for name, w in module.named_parameters())
    (F.cross_entropy(module(x), y) + 0.25 * pull).backward()
    assert max(w.grad.abs().max() for w in module.parameters()) < 1e-8
    assert error < 1e-7


def test_the_sgd_solver_follows_its_equations():
    keys = ("train.batch_size=null", "train.epochs=3", "attack.eps=0", "dtype=float64")
    options = ("method=fal_moreau", "method.rho=0.8", "method.alpha=0.3")
    federation = trained(*options, *keys, *saved(blobs([7, 13])), rounds=4)

    w = u = module_of(federation).state_dict()
    for _ in range(4):
        results = []
        for client in (0, 1):
            module, (x, y) = module_of(federation, w), samples_of(federation, client)
            for _ in range(3):
                module.zero_grad()
                pull = sum((p - u[name]).square().sum() for name, p in module.named_parameters())
                (F.cross_entropy(module(x), y) + 0.4 * pull).backward()
                torch.optim.SGD(module.parameters(), 0.1).step()
            results.append(module.state_dict())
        w = {k: (7 * results[0][k] + 13 * results[1][k]) / 20 for k in w}
        u = {k: u[k] + 0.3 * (w[k] - u[k]) for k in u}
    assert gap(federation.strategy.model, u) < 1e-12


def test_no_pull_and_a_full_step_is_fal():
    moreau = trained(
        "method=fal_moreau", "method.rho=0", "method.alpha=1", "dtype=float64", rounds=2
    )
    fal = trained("method=fal", "dtype=float64", rounds=2)
    assert gap(moreau.strategy.model, fal.strategy.model) < 1e-12


@pytest.mark.parametrize("key", ["method.rho=0", "train.momentum=0.5", "train.epochs=2"])
def test_keys_that_the_accurate_solver_cannot_honour_are_refused(key):
    with pytest.raises(fedlab.InputError, match=key.partition("=")[0]):
        assemble(*ACCURATE, key)


def test_the_accurate_solvers_loss_under_dropout_is_that_of_fresh_masks():
    keys = ("model=mlp", "model.dropout=0.5", "clients=1", "data.max_train=300", "attack.eps=0")
    solver = ("method.rho=0.01", "method.inner_steps=200", "train.lr=0.3")
    federation = assemble(*ACCURATE, *keys, *solver)
    printed = federation.train(1)["train_loss"]
    module = deepcopy(federation.setup.architectures[0].module).train()
    module.load_state_dict(federation.strategy.saved_model())
    train = federation.data.splits["train"]
    torch.manual_seed(0)
    with torch.no_grad():
        fresh = F.cross_entropy(
            module(train.x.repeat_interleave(20, 0)), train.y.repeat_interleave(20)
        )
    assert printed == pytest.approx(float(fresh), rel=0.25)
