import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import fedlab
from centralized.multitask import SharedRepresentationRegressor
from tests.helpers import assemble, saved, trained
from tests.tables import as_csv

MIXING = (np.eye(8) + 0.5) * np.geomspace(0.1, 100, 8)  # correlated columns in unlike units


def planted(sizes=(30, 55, 18, 41, 70, 26), noise=0.1):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((8, 2)))[0]
    truth, tasks = (
        rng.standard_normal((len(sizes), 2)) @ basis.T,
        np.repeat(np.arange(len(sizes)), sizes),
    )
    x = rng.standard_normal((len(tasks), 8))
    y = (x * truth[tasks]).sum(1) + noise * rng.standard_normal(len(tasks))
    return x, y, np.array(list("abcdef"))[tasks], truth


def as_file(x, y, tasks):
    """All rows are for training. The test rows lie beside them, since copies would be dropped."""
    test = {"x_test": x + 0.01, "y_test": y, "client_test": tasks}
    return (*saved({"x": x, "y": y, "client": tasks, **test}), "data.group=none")


@parametrize_with_checks([SharedRepresentationRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("engine", ["local", "messages"])
def test_the_estimator_equals_the_federated_run(engine):
    x, y, tasks, _ = planted(sizes=(30, 55, 1, 41, 70, 26))
    x, y = x @ MIXING + 7, y + 50
    keys = (
        "model.rank=2",
        "method.phase_one=20",
        "method.start_scale=0.3",
        "seed=3",
        "dtype=float64",
    )
    result = fedlab.run(
        "method=multitask", *as_file(x, y, tasks), *keys, "rounds=41", f"engine={engine}"
    )
    ours = SharedRepresentationRegressor(
        2, n_iter=40, phase_one=20, start_scale=0.3, random_state=3
    )
    ours.fit(x, y, tasks)
    loaded = SharedRepresentationRegressor.from_run(result.folder)
    assert np.abs(loaded.components_ - ours.components_).max() < 1e-10
    assert np.abs(loaded.heads_ - ours.heads_).max() < 1e-10
    assert np.abs(loaded.intercept_ - ours.intercept_).max() < 1e-9
    assert result.metrics["loss"] == pytest.approx(
        np.mean((loaded.predict(x + 0.01, tasks) - y) ** 2)
    )
    assert "accuracy" not in result.metrics
    assert result.summary["architectures"][0]["path"].startswith("batched") == (engine == "local")


def test_a_step_of_phase_two_is_autograds():
    x, y, tasks, _ = planted()
    keys = ("method=multitask", "model.rank=2", "method.phase_one=3", "method.start_scale=0.5")
    federation = trained(*keys, *as_file(x, y, tasks), "dtype=float64", rounds=5)
    server, owners = federation.strategy, np.unique(tasks, return_inverse=True)[1]
    basis, heads = (server.state[name].clone().requires_grad_() for name in ("basis", "heads"))
    x, y = (v - np.array([v[owners == t].mean(0) for t in owners]) for v in (x, y))
    x = x @ server.state["whitening"].numpy()
    assert np.mean([x[owners == t].T @ x[owners == t] / sum(owners == t) for t in range(6)], 0) == (
        pytest.approx(np.eye(8), abs=2e-3)
    )
    residuals = (torch.tensor(x) * (heads @ basis)[owners]).sum(1) - torch.tensor(y)
    loss = (residuals.square() / torch.tensor(np.bincount(owners)[owners])).sum() / 2
    (loss + (basis @ basis.T - heads.T @ heads).square().sum() / 8).backward()
    moments = np.array([x[owners == t].T @ y[owners == t] / sum(owners == t) for t in range(6)])
    step = 0.3 / np.linalg.svd(moments)[1][0]
    federation.train(6)
    assert torch.allclose(server.state["basis"], basis - step * basis.grad, atol=1e-12)
    assert torch.allclose(server.state["heads"], heads - step * heads.grad, atol=1e-12)


def test_it_recovers_the_tasks_and_transfers_to_one_with_fewer_samples_than_inputs():
    x, y, tasks, truth = planted(noise=0)
    old = tasks != "f"
    model = SharedRepresentationRegressor(2, n_iter=1500).fit(x[old], y[old], tasks[old])
    model.add_task("f", x[~old][:3], y[~old][:3])
    np.testing.assert_allclose(model.coef_, truth, atol=1e-6)
    assert model.score(x, y, tasks) == pytest.approx(1)
    np.testing.assert_allclose(model.predict(x[~old], "f"), y[~old], atol=1e-5)


def test_bad_input_is_named():
    x, y, tasks, _ = planted()
    model = SharedRepresentationRegressor(2).fit(x, y, tasks)
    for call, message in (
        (lambda: model.predict(x), "say which"),
        (lambda: model.predict(x, "z"), "Unknown task 'z'"),
        (lambda: model.predict(x, tasks[:3]), "one task for each"),
        (lambda: model.add_task("a", x, y), "already a task"),
        (lambda: model.fit(x, y, np.full(len(x), np.nan)), "missing value"),
        (lambda: SharedRepresentationRegressor(step=50).fit(x, y, tasks), "diverged"),
        (lambda: SharedRepresentationRegressor(rank=0).fit(x, y), "rank == 0"),
        (lambda: SharedRepresentationRegressor.from_run("nowhere"), "no finished run"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_labelled_images_become_whitened_binary_tasks():
    federation = trained("method=multitask", "data=digits", "clients=20", "model.rank=9", rounds=60)
    train = federation.data.splits["train"]
    assert torch.allclose(train.x.T.cov(), torch.eye(train.x.shape[1]), atol=1e-3)
    assert train.y.unique().tolist() == [-1, 1]
    assert federation.evaluate(60)[0]["accuracy"] > 0.7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("model=mlp", "takes shared_linear"),
        ("data=fortunes", "does not go with method=multitask"),
        ("model.rank=101", "more than the 100 inputs"),
        ("data.rank=30", "more than data.dimension or the 20 clients"),
        ("attack.eps=0.1", "Attacks are for classifiers"),
        ("data=file data.path=data.npz", "each row's task"),
    ],
)
def test_a_run_that_cannot_work_is_refused(keys, message):
    saved({"x": np.eye(40), "y": np.arange(40) / 7})
    with pytest.raises(fedlab.InputError, match=message):
        assemble("method=multitask", *keys.split())


def test_the_libraries_load_no_flower():
    libraries = "centralized.multitask, centralized.modular_experts"
    code = f"import sys, {libraries}; assert 'flwr' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], timeout=240).returncode == 0


RAW = {
    "labels shifted": lambda x, y, task: (x, y + 50),
    "each task shifted": lambda x, y, task: (x + 3 * task[:, None], y + 50 * task),
    "large units": lambda x, y, task: (1000 * x + 10_000, 1e6 * y),
    "small units": lambda x, y, task: (x / 1000, y / 1000),
    "correlated": lambda x, y, task: (x @ MIXING, y),
    "repeated and constant": lambda x, y, task: (np.c_[x, 2 * x[:, 0], 0.1 + 0.3 * task], y),
}


@pytest.mark.parametrize("change", RAW.values(), ids=RAW)
def test_raw_numbers_are_fitted_as_well_as_white_ones(change):
    x, y, tasks, _ = planted(sizes=[60] * 6, noise=0)
    owners = np.repeat(np.arange(6), 60)
    (x, y), held = change(x, y, owners), np.arange(360) % 4 == 0
    within = np.mean([y[owners == task].var() for task in range(6)])
    model = SharedRepresentationRegressor(2).fit(x[~held], y[~held], tasks[~held])
    assert np.square(model.predict(x, tasks) - y)[held].mean() < 1e-3 * within
    keys = ("method=multitask", *saved({"x": x, "y": y, "client": tasks}), "model.rank=2")
    assert trained(*keys, rounds=120).evaluate(120)[0]["loss"] < 1e-4 * within


def test_very_many_inputs_are_scaled_without_their_covariance(monkeypatch):
    monkeypatch.setattr("centralized.multitask.whitening.MOST_CORRELATED", 4)
    x, y, tasks, _ = planted(noise=0)
    x = x * np.geomspace(0.01, 100, 8)
    keys = ("method=multitask", *as_file(x, y, tasks), "model.rank=2", "dtype=float64")
    server = trained(*keys, rounds=81).strategy
    model = SharedRepresentationRegressor(2, n_iter=80).fit(x, y, tasks)
    assert server.state["whitening"].shape == (8,)
    assert server.comparable()["coefficients"].numpy() == pytest.approx(model.coef_)
    assert model.score(x, y, tasks) > 0.99


def test_a_new_task_gets_the_intercept_of_least_squares():
    x, y, tasks, _ = planted()
    model = SharedRepresentationRegressor(2).fit(x, y, tasks).add_task("new", x[:20], y[:20] + 9)
    theirs = LinearRegression().fit(x[:20] @ model.components_.T, y[:20] + 9)
    assert model.predict(x, "new") == pytest.approx(theirs.predict(x @ model.components_.T))


def test_the_intercept_can_be_switched_off_or_on():
    x, y, tasks, _ = planted()
    keys = ("method=multitask", "model.rank=2", "dtype=float64")
    run = trained(*keys, *as_file(x, y + 1, tasks), "model.intercept=false", rounds=21)
    model = SharedRepresentationRegressor(2, n_iter=20, fit_intercept=False).fit(x, y + 1, tasks)
    assert run.strategy.comparable()["coefficients"].numpy() == pytest.approx(model.coef_)
    assert not model.intercept_.any()
    made_up = trained(*keys, "model.intercept=true", "clients=4", rounds=1)
    means = made_up.data.splits["train"].y.view(4, -1).mean(1, keepdim=True)
    assert torch.allclose(made_up.snapshot()["clients/0/head.bias"], means)


def test_it_keeps_the_contracts_on_a_file():
    x, y, tasks, _ = planted(sizes=(30, 55, 1, 41, 2, 26))
    assert not any(fedlab.check("method=multitask", *as_file(x + 3, y + 50, tasks)).values())


def test_a_run_on_a_table_loads_in_the_tables_own_units():
    x, y, tasks, _ = planted()
    x, y = x * np.geomspace(0.1, 10, 8) + 3, y + 50
    header, rows = [*"stuvwxyz", "label", "task"], [[*a, b, t] for a, b, t in zip(x, y, tasks)]
    keys = ("method=multitask", "data=file", "data.path=t.csv", "data.label=label", "rounds=60")
    Path("t.csv").write_text(as_csv(rows, header))
    result = fedlab.run(*keys, "data.client=task", "model.rank=2", "dtype=float64", "out=run")
    assert result.metrics["r2"] > 0.98
    model = SharedRepresentationRegressor.from_run("run")
    expected = fedlab.predict("run", "t.csv").values
    assert model.predict(x, tasks) == pytest.approx(expected)
    assert (x[0] - model.mean_) @ model.coef_[0] + model.intercept_[0] == pytest.approx(expected[0])
    assert np.abs(expected - y).mean() < 0.15
    model.add_task("copy", x[:30], expected[:30])
    assert model.heads_[-1] == pytest.approx(model.heads_[0])

    Path("t.csv").write_text(as_csv([[row[-1], *row[1:]] for row in rows], header))
    fedlab.run(*keys, "data.client=task", "rounds=2", "out=coded")
    with pytest.raises(fedlab.InputError, match="s had categories, gaps or outliers"):
        SharedRepresentationRegressor.from_run("coded")
    fedlab.run("method=multitask", "data=digits", "rounds=2", "out=whitened")
    with pytest.raises(fedlab.InputError, match="transformed its images"):
        SharedRepresentationRegressor.from_run("whitened")
